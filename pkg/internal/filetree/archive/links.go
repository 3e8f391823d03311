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
	mayClimb := strings.Count(name, "/")
	for part := range strings.SplitSeq(target, "/") {
		switch part {
		case "", ".":
		case "..":
			if mayClimb == 0 {
				return false
			}
			mayClimb--
		default:
			mayClimb = 0
		}
	}
	return true
}

// exitFinder finds the exits of a folder that a copy is merged into. An exit is a link that
// was there before the copy, and that leads out of the folder.
type exitFinder struct {
	// top is the folder. Its path has no link in it.
	top string
	// withoutExit holds the folders that were searched, or are being searched, and in which
	// no exit was found.
	withoutExit map[string]bool
}

func newExitFinder(folder string) (*exitFinder, error) {
	top, err := filepath.Abs(folder)
	if err != nil {
		return nil, err
	}
	top, err = filepath.EvalSymlinks(top)
	if err != nil {
		return nil, err
	}
	return &exitFinder{top: top, withoutExit: map[string]bool{}}, nil
}

// leadsOut reports whether a new link that staysInside would lead out through an exit.
// A link to a folder with an exit in it counts too, since a link that came earlier may
// reach that exit through this one.
func (e *exitFinder) leadsOut(name, target string) bool {
	if old, _ := os.Readlink(filepath.Join(e.top, name)); old == target {
		return false
	}
	if !e.reachesExit(filepath.Join(e.top, path.Dir(name), target)) {
		return false
	}
	// A folder is entered in the map before it is searched, so some entries are now wrong.
	clear(e.withoutExit)
	return true
}

// reachesExit reports whether place is outside the top, or is a folder from which a way leads there.
func (e *exitFinder) reachesExit(place string) bool {
	place, err := filepath.EvalSymlinks(place)
	if dangling, ok := errors.AsType[*fs.PathError](err); ok {
		return !e.isInside(dangling.Path)
	}
	if err != nil || !e.isInside(place) {
		return true
	}
	if info, err := os.Lstat(place); err != nil || !info.IsDir() || e.withoutExit[place] {
		return false
	}
	e.withoutExit[place] = true // This also ends a loop of links.
	entries, err := os.ReadDir(place)
	if err != nil {
		return true // A folder that cannot be read may hold an exit.
	}
	for _, entry := range entries {
		isFolderOrLink := entry.Type()&(fs.ModeDir|fs.ModeSymlink) != 0
		if isFolderOrLink && e.reachesExit(filepath.Join(place, entry.Name())) {
			return true
		}
	}
	return false
}

func (e *exitFinder) isInside(place string) bool {
	relative, err := filepath.Rel(e.top, place)
	return err == nil && filepath.IsLocal(relative)
}
