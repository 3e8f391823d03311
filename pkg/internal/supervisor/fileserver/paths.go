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
	at := s.top()
	if path == "" {
		return at, nil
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
	for _, name := range names[:len(names)-1] {
		dir, err := unix.Openat(at.dir, name, openToSearch|folderFlags, 0)
		at.close()
		if err != nil {
			return place{}, err
		}
		at = place{dir: dir}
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

// answerAt carries out a request that names a path.
func (s *Server) answerAt(at place, request remotefs.Request) (remotefs.Reply, error) {
	var err error
	switch request.Op {
	case remotefs.Stat:
		// The reply below has the attributes.
	case remotefs.List:
		return s.list(at, string(request.Data))
	case remotefs.Readlink:
		target := s.replyBuffer(remotefs.MaxPath)
		n, err := unix.Readlinkat(at.dir, at.name, target)
		return remotefs.Reply{Data: target[:max(n, 0)]}, err
	case remotefs.Open:
		return s.open(at, request.Flags, request.Mode)
	case remotefs.Rename:
		return remotefs.Reply{}, s.rename(at, string(request.Data))
	case remotefs.Unlink:
		return remotefs.Reply{}, s.remove(at, 0)
	case remotefs.Rmdir:
		return remotefs.Reply{}, s.remove(at, unix.AT_REMOVEDIR)
	case remotefs.Mkdir:
		err = s.mkdir(at, request.Mode)
	case remotefs.Symlink:
		err = s.symlink(at, string(request.Data))
	case remotefs.Link:
		err = s.link(at, string(request.Data))
	case remotefs.SetMode, remotefs.SetSize, remotefs.SetTimes:
		err = s.setAttribute(at, request)
	default:
		err = unix.EINVAL
	}
	if err != nil {
		return remotefs.Reply{}, err
	}
	stat, err := at.stat()
	if err == nil && request.Op != remotefs.Stat {
		s.credentials.noteChange(at.path, stat)
		s.credentials.mark(at.path, stat)
	}
	return remotefs.Reply{Attr: s.attrOf(stat)}, err
}

// children calls visit with each entry of the folder p whose name comes after the given
// one, in order. It skips an entry that is deleted meanwhile.
func (p place) children(after string, visit func(place, *unix.Stat_t) error) error {
	dir, err := unix.Openat(p.dir, p.name, unix.O_RDONLY|folderFlags, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(dir), p.path)
	defer folder.Close()
	names, err := folder.Readdirnames(-1)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name <= after })
	slices.Sort(names)
	for _, name := range names {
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

var errPageFull = errors.New("the page is full")

// list returns one page of a folder's visible entries, from the name after the given one.
func (s *Server) list(at place, after string) (remotefs.Reply, error) {
	page := s.replyBuffer(0)
	err := at.children(after, func(child place, stat *unix.Stat_t) error {
		if len(page) > remotefs.MaxData-remotefs.MaxPath {
			return errPageFull
		}
		if !s.hidden.matches(child.path) && !s.credentials.hides(child.path, stat) {
			entry := remotefs.Entry{Name: child.name, Attr: s.attrOf(stat)}
			page = remotefs.AppendEntry(page, entry)
		}
		return nil
	})
	if errors.Is(err, errPageFull) {
		return remotefs.Reply{Data: page, More: true}, nil
	}
	return remotefs.Reply{Data: page}, err
}
