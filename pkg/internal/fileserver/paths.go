package fileserver

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/remotefs"
)

// permissionBits is all of a mode that a guest can set: never setuid or setgid.
const permissionBits = 0o777 | unix.S_ISVTX

// place is a name in an open folder.
type place struct {
	dir        int
	name, path string
	// borrowed says that dir belongs to someone else.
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
	if slices.ContainsFunc(names, func(name string) bool { return name == "" || name == "." || name == ".." }) {
		return place{}, unix.EINVAL
	}
	if s.hidden.covers(path) {
		return place{}, errHidden
	}
	for _, name := range names[:len(names)-1] {
		dir, err := unix.Openat(at.dir, name, openToSearch|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		at.close()
		if err != nil {
			return place{}, err
		}
		at = place{dir: dir}
	}
	at.name, at.path = names[len(names)-1], path
	return at, nil
}

func (s *Server) answerAt(at place, q remotefs.Request) (remotefs.Reply, error) {
	var err error
	switch q.Op {
	case remotefs.Stat:
	case remotefs.List:
		return s.list(at, string(q.Data))
	case remotefs.Readlink:
		target := s.scratch(remotefs.MaxPath)
		n, err := unix.Readlinkat(at.dir, at.name, target)
		return remotefs.Reply{Data: target[:max(n, 0)]}, err
	case remotefs.Open:
		return s.open(at, q.Flags, q.Mode)
	case remotefs.Rename:
		return remotefs.Reply{}, s.rename(at, string(q.Data))
	case remotefs.Unlink:
		return remotefs.Reply{}, unix.Unlinkat(at.dir, at.name, 0)
	case remotefs.Rmdir:
		return remotefs.Reply{}, unix.Unlinkat(at.dir, at.name, unix.AT_REMOVEDIR)
	case remotefs.Mkdir:
		err = unix.Mkdirat(at.dir, at.name, q.Mode&permissionBits)
	case remotefs.Symlink:
		err = unix.Symlinkat(string(q.Data), at.dir, at.name)
	case remotefs.Link:
		err = s.link(at, string(q.Data))
	case remotefs.SetMode, remotefs.SetSize, remotefs.SetTimes:
		err = s.set(at, q)
	default:
		err = unix.EINVAL
	}
	if err != nil {
		return remotefs.Reply{}, err
	}
	stat, err := at.stat()
	return remotefs.Reply{Attr: s.attrOf(stat)}, err
}

// children calls visit with each entry of the folder p whose name comes after
// the given one, in order.
func (p place) children(after string, visit func(place, *unix.Stat_t) error) error {
	dir, err := unix.Openat(p.dir, p.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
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
		stat, err := child.stat()
		if err == nil {
			err = visit(child, stat)
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

var errPageFull = errors.New("the page is full")

func (s *Server) list(at place, after string) (remotefs.Reply, error) {
	page := s.scratch(0)
	err := at.children(after, func(child place, stat *unix.Stat_t) error {
		if len(page) > remotefs.MaxData-remotefs.MaxPath {
			return errPageFull
		}
		if !s.hidden.names(child.path) {
			page = remotefs.AppendEntry(page, remotefs.Entry{Name: child.name, Attr: s.attrOf(stat)})
		}
		return nil
	})
	if errors.Is(err, errPageFull) {
		return remotefs.Reply{Data: page, More: true}, nil
	}
	return remotefs.Reply{Data: page}, err
}

func (s *Server) rename(from place, newPath string) error {
	to, err := s.locate(newPath)
	if errors.Is(err, errHidden) {
		return unix.EACCES
	}
	if err != nil {
		return err
	}
	defer to.close()
	if err := s.hidden.allowMove(from, newPath); err != nil {
		return err
	}
	return unix.Renameat(from.dir, from.name, to.dir, to.name)
}

func (s *Server) link(to place, oldPath string) error {
	from, err := s.locate(oldPath)
	if err != nil {
		return err
	}
	defer from.close()
	stat, err := s.statChangeable(from)
	if err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		return unix.EPERM
	}
	if err := unix.Linkat(from.dir, from.name, to.dir, to.name, 0); err != nil {
		return err
	}
	stat.Nlink++
	s.hidden.clear(stat)
	return nil
}

// statChangeable refuses the files that the guest may see but not touch.
func (s *Server) statChangeable(at place) (*unix.Stat_t, error) {
	stat, err := at.stat()
	if err != nil {
		return nil, err
	}
	if kind := stat.Mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFDIR && kind != unix.S_IFLNK {
		return nil, unix.EPERM
	}
	return stat, s.hidden.allowFile(s.top(), stat)
}

func (s *Server) set(at place, q remotefs.Request) error {
	stat, err := s.statChangeable(at)
	switch {
	case err != nil:
		return err
	case q.Op == remotefs.SetTimes:
		return unix.UtimesNanoAt(at.dir, at.name, times(q, stat), unix.AT_SYMLINK_NOFOLLOW)
	case q.Op == remotefs.SetMode:
		return chmodAt(at, q.Mode&permissionBits)
	}
	fd, _, err := s.openFile(at, remotefs.ForWriting, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Ftruncate(fd, q.Offset)
}

// times returns the times that a SetTimes request gives a file.
func times(q remotefs.Request, stat *unix.Stat_t) []unix.Timespec {
	both := []unix.Timespec{stat.Atim, stat.Mtim}
	for i, nanos := range []int64{q.Accessed, q.Modified} {
		if nanos != remotefs.KeepTime {
			both[i], _ = unix.TimeToTimespec(time.Unix(0, nanos))
		}
	}
	return both
}
