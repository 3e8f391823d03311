package archive

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// staysInside reports whether the link called name leads to a place in the tree,
// going by its text. ".." may only begin a target, where it climbs real folders.
// After a name it could climb out of wherever another link has led.
func staysInside(name, target string) bool {
	if target == "" || path.IsAbs(target) {
		return false
	}
	headroom := strings.Count(name, "/")
	for part := range strings.SplitSeq(target, "/") {
		switch part {
		case "", ".":
		case "..":
			if headroom--; headroom < 0 {
				return false
			}
		default:
			headroom = 0
		}
	}
	return true
}

// exits finds the ways out of a folder that a copy is merged into: the links
// that were there before, and lead elsewhere.
type exits struct {
	// top has no link in it.
	top string
	// closed holds the folders from which no way leads out.
	closed map[string]bool
}

func newExits(folder string) (*exits, error) {
	top, err := filepath.Abs(folder)
	if err == nil {
		top, err = filepath.EvalSymlinks(top)
	}
	return &exits{top, map[string]bool{}}, err
}

// usedBy reports whether a new link that staysInside would lead out all the same.
// So does one to a folder with a way out in it, since a link that came earlier
// may name that way through this one.
func (e *exits) usedBy(name, target string) bool {
	if old, _ := os.Readlink(filepath.Join(e.top, name)); old == target {
		return false
	}
	out := e.reachedFrom(filepath.Join(e.top, path.Dir(name), target))
	if out {
		clear(e.closed) // some were taken for closed on the strength of a folder that is not
	}
	return out
}

func (e *exits) reachedFrom(place string) bool {
	place, err := filepath.EvalSymlinks(place)
	if dangling, ok := errors.AsType[*fs.PathError](err); ok {
		return !e.holds(dangling.Path)
	}
	if err != nil || !e.holds(place) {
		return true
	}
	if info, err := os.Lstat(place); err != nil || !info.IsDir() || e.closed[place] {
		return false
	}
	e.closed[place] = true
	entries, err := os.ReadDir(place)
	for _, entry := range entries {
		if entry.Type()&(fs.ModeDir|fs.ModeSymlink) != 0 && e.reachedFrom(filepath.Join(place, entry.Name())) {
			return true
		}
	}
	return err != nil
}

func (e *exits) holds(place string) bool {
	inside, err := filepath.Rel(e.top, place)
	return err == nil && filepath.IsLocal(inside)
}
