package fileserver

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var errHidden = fmt.Errorf("hidden: %w", unix.ENOENT)

// hidden decides what the guest cannot see, under any spelling or second name.
type hidden struct {
	rules pathfilter.Rules

	// linked holds the hidden files that had several names (hard linkCount) at the last scan,
	// and scanned says when that began.
	linked  map[inode]bool
	scanned time.Time
	// cleared holds the files that were found to have no hidden name, each with the number
	// of names that it had then.
	cleared map[inode]uint64
}

func newHidden(mount vm.Mount) (*hidden, error) {
	if _, err := pathfilter.Compile(mount.Hide...); err != nil {
		return nil, err
	}
	return compileHidden(expandGlobs(mount))
}

func compileHidden(globs []string) (*hidden, error) {
	folded := make([]string, len(globs))
	for i, glob := range globs {
		folded[i] = pathfold.Fold(glob)
	}
	rules, err := pathfilter.Compile(folded...)
	return &hidden{rules: rules, cleared: map[inode]uint64{}}, err
}

// expandGlobs returns a mount's globs. A glob that begins with the mount's host or guest
// path would match nothing, so it is also added relative to the top of the mount.
func expandGlobs(mount vm.Mount) (globs []string) {
	for _, glob := range mount.Hide {
		globs = append(globs, glob)
		for _, top := range []string{mount.Host, mount.Guest} {
			if below, ok := strings.CutPrefix(glob, top+"/"); ok && top != "" && below != "" {
				globs = append(globs, "/"+below)
			}
		}
	}
	return globs
}

// HiddenGlobs returns globs for all that a mount would hide if it began now. They do not
// depend on where it is mounted, or on the links in its folder.
func HiddenGlobs(mount vm.Mount) ([]string, error) {
	hidden, err := newHidden(mount)
	if err != nil {
		return nil, err
	}
	return append(expandGlobs(mount), hidden.linkTargets(mount.Host)...), nil
}

// Hides returns a test of whether a mount with these globs hides a path below its top.
func Hides(globs []string) (func(path string) bool, error) {
	hidden, err := compileHidden(globs)
	return hidden.covers, err
}

// NotHidden returns those of some host paths in a mount that its globs do not hide.
func NotHidden(mount vm.Mount, paths []string) ([]string, error) {
	hidden, err := newHidden(mount)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		return hidden.covers(strings.TrimPrefix(path, mount.Host+"/"))
	}), nil
}

// addLinkTargets hides what the hidden links in a folder lead to. Otherwise hiding a
// .env that is a link would hide nothing.
func (h *hidden) addLinkTargets(top string) {
	for _, glob := range h.linkTargets(top) {
		rule, _ := pathfilter.Compile(pathfold.Fold(glob)) // too long a path hides nothing
		h.rules = append(h.rules, rule...)
	}
}

func (h *hidden) linkTargets(top string) (globs []string) {
	if len(h.rules) == 0 {
		return nil
	}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // What cannot be read here, the guest cannot read either.
		}
		link := strings.TrimPrefix(path, top+"/")
		if entry.Type() != fs.ModeSymlink || !h.covers(link) {
			return nil
		}
		resolved, _ := filepath.EvalSymlinks(path)
		target, inside := strings.CutPrefix(resolved, top+"/")
		// A link in a hidden folder, such as node_modules, often leads to ordinary sources.
		if inside && !h.covers(filepath.Dir(link)) && !strings.HasPrefix(link, target+"/") {
			globs = append(globs, "/"+pathfilter.Quote(target))
		}
		return nil
	})
	return globs
}

// matches reports whether a glob names path itself. A glob for folders hides a
// file of that name too, so that hiding never depends on what the disk holds.
func (h *hidden) matches(path string) bool {
	return len(h.rules) > 0 && h.rules.Match(pathfold.Fold(path), true)
}

// covers reports whether path or one of its parents is hidden.
func (h *hidden) covers(path string) bool {
	if len(h.rules) == 0 || path == "." {
		return false
	}
	path = pathfold.Fold(path)
	for end := len(path); end > 0; end = strings.LastIndexByte(path[:end], '/') {
		if h.rules.Match(path[:end], true) {
			return true
		}
	}
	return false
}

// allowMove refuses to move a folder if that would bring a hidden file to light,
// or put a file of the guest's where a hidden one belongs.
func (h *hidden) allowMove(from place, newPath string) error {
	if !h.rules.Anchored() {
		return nil
	}
	if stat, err := from.stat(); err != nil || !isFolder(stat) {
		return err
	}
	return h.sameAfterMove(from, newPath)
}

// sameAfterMove checks that each file under dir is hidden at newPath just if it is hidden now.
func (h *hidden) sameAfterMove(dir place, newPath string) error {
	if len(dir.path) > remotefs.MaxPath {
		return unix.ENAMETOOLONG
	}
	return dir.children("", func(child place, stat *unix.Stat_t) error {
		moved := newPath + "/" + child.name
		isHidden := h.matches(child.path)
		if isHidden != h.matches(moved) {
			return unix.EACCES
		}
		if !isHidden && isFolder(stat) {
			return h.sameAfterMove(child, moved)
		}
		return nil
	})
}

// allowFile refuses a visible name of a file that also has a hidden one. Only
// the host can have made such a link. Finding it takes a walk of the folder,
// which is repeated only for a file that changed after the last.
func (h *hidden) allowFile(top place, stat *unix.Stat_t) error {
	if len(h.rules) == 0 || !hasOtherNames(stat) || h.cleared[inodeOf(stat)] >= linkCount(stat) {
		return nil
	}
	// File times come from a coarse clock, so a change may be stamped a little early.
	const clockTick = 20 * time.Millisecond
	changed := time.Unix(stat.Ctim.Unix())
	if changed.Add(clockTick).After(h.scanned) {
		began := time.Now()
		linked := map[inode]bool{}
		if err := h.scan(top, false, linked); err != nil {
			return err
		}
		h.scanned = began
		h.linked = linked
	}
	if h.linked[inodeOf(stat)] {
		return unix.EACCES
	}
	h.markCleared(stat)
	return nil
}

// scan adds to linked the hidden files under dir that have several names. covered says that
// dir itself is hidden.
func (h *hidden) scan(dir place, covered bool, linked map[inode]bool) error {
	if len(dir.path) > remotefs.MaxPath {
		return unix.ENAMETOOLONG
	}
	err := dir.children("", func(child place, stat *unix.Stat_t) error {
		if isFolder(stat) {
			return h.scan(child, covered || h.matches(child.path), linked)
		}
		if hasOtherNames(stat) && (covered || h.matches(child.path)) {
			linked[inodeOf(stat)] = true
		}
		return nil
	})
	// Another user's folder is passed over. One of this user's is not, because
	// the guest may have taken its permissions away.
	if stat, _ := dir.stat(); errors.Is(err, unix.EACCES) && int(stat.Uid) != unix.Geteuid() {
		return nil
	}
	return err
}

// markCleared records that none of a file's present names is hidden.
func (h *hidden) markCleared(stat *unix.Stat_t) {
	const maxCleared = 1 << 16
	if len(h.cleared) >= maxCleared {
		clear(h.cleared)
	}
	h.cleared[inodeOf(stat)] = linkCount(stat)
}
