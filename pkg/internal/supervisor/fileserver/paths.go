package fileserver

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// folderFlags opens a folder, and fails on a link to one.
const folderFlags = unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// place is a name in an open folder. System calls take the two, and so never resolve a path.
type place struct {
	// dir is the folder's descriptor.
	dir  int
	name string
	// path leads to the name from the top of the mount.
	path string
	// borrowed says that someone else closes dir.
	borrowed bool
}

func (p place) close() {
	if !p.borrowed {
		_ = unix.Close(p.dir)
	}
}

func (p place) stat() (*unix.Stat_t, error) {
	var stat unix.Stat_t
	return &stat, unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
}

func (s *Server) top() place { return place{dir: s.root, name: ".", borrowed: true} }

// locate checks a path from the guest and opens its folder.
func (s *Server) locate(path string) (place, error) {
	if path == "" {
		return s.top(), nil
	}
	if len(path) > remotefs.MaxPath {
		return place{}, unix.ENAMETOOLONG
	}
	names := strings.Split(path, "/")
	if slices.ContainsFunc(names, isSpecialName) {
		return place{}, unix.EINVAL
	}
	if s.hidden.covers(path) {
		return place{}, errHidden
	}
	at, err := s.enter(parentOf(path))
	if err != nil {
		return place{}, err
	}
	at.name = names[len(names)-1]
	at.path = path
	if s.credentials.enabled() {
		if stat, err := at.stat(); err == nil && s.credentials.hides(path, stat) {
			at.close()
			return place{}, errCredential
		}
	}
	return at, nil
}

// descend opens the folder that names lead to from the top, and returns the place "." in it.
func (s *Server) descend(names []string) (place, error) {
	at := s.top()
	for _, name := range names {
		dir, err := unix.Openat(at.dir, name, openToSearch|folderFlags, 0)
		at.close()
		if err != nil {
			return place{}, err
		}
		at = place{dir: dir, name: "."}
	}
	return at, nil
}

// openFolder opens the folder p for reading.
func (p place) openFolder() (*os.File, error) {
	dir, err := unix.Openat(p.dir, p.name, unix.O_RDONLY|folderFlags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(dir), p.path), nil
}

// names returns the names in the folder p, in no order.
func (p place) names() ([]string, error) {
	folder, err := p.openFolder()
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Readdirnames(-1)
}

func isSpecialName(name string) bool { return name == "" || name == "." || name == ".." }

// locateNew is locate for a name that is to be made. A hidden name looks absent, but
// the guest must not take it.
func (s *Server) locateNew(path string) (place, error) {
	at, err := s.locate(path)
	switch {
	case errors.Is(err, errCredential):
		return at, &credentialRefusal{path: path, reason: "one of the host's credential files"}
	case errors.Is(err, errHidden):
		return at, unix.EACCES
	default:
		return at, err
	}
}

// children calls visit with each entry of the folder p whose name comes after the given
// one, in order. It skips an entry that is deleted meanwhile.
func (p place) children(after string, visit func(place, *unix.Stat_t) error) error {
	folder, err := p.openFolder()
	if err != nil {
		return err
	}
	defer folder.Close()
	dir := int(folder.Fd())
	names, err := folder.Readdirnames(-1)
	if err != nil {
		return err
	}
	for name := range ascending(names, after) {
		child := place{dir: dir, name: name, path: path.Join(p.path, name), borrowed: true}
		if err := child.statAndVisit(visit); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

func (p place) statAndVisit(visit func(place, *unix.Stat_t) error) error {
	stat, err := p.stat()
	if err != nil {
		return err
	}
	return visit(p, stat)
}

// walk visits p and all that is under it, and follows no link.
func (p place) walk(visit func(place, *unix.Stat_t) error) error {
	stat, err := p.stat()
	if err != nil {
		return err
	}
	return p.walkFrom(stat, visit)
}

func (p place) walkFrom(stat *unix.Stat_t, visit func(place, *unix.Stat_t) error) error {
	if len(p.path) > remotefs.MaxPath {
		return unix.ENAMETOOLONG
	}
	if err := visit(p, stat); err != nil || !isFolder(stat) {
		return err
	}
	err := p.children("", func(child place, stat *unix.Stat_t) error {
		return child.walkFrom(stat, visit)
	})
	if errors.Is(err, unix.EACCES) && int(stat.Uid) != unix.Geteuid() {
		return nil // the guest cannot open another user's folder either
	}
	return err
}
