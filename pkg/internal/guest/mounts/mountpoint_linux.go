package mounts

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/vm"
)

var errLink = errors.New("a symbolic link is in the way")

// makeMountPoint sets e.dir, and makes it if it is missing. The links of the guest's own disk
// are followed, since images have them, as at /var/run. Those in another mount are not: whoever
// can write there could send the mount anywhere.
func (t *Table) makeMountPoint(e *entry) error {
	var err error
	if outer := t.outerOf(e); outer != nil {
		e.dir, err = makePath(outer.dir, e.pathIn(outer), e.isFile)
		return err
	}
	dir, err := t.resolve(e)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(dir); errors.Is(err, unix.ENOTCONN) {
		detach(dir) // An earlier agent left it.
	}
	e.dir, err = makePath("/", strings.TrimPrefix(dir, "/"), e.isFile)
	return err
}

// resolve follows the links in the path of an entry that lies in no other. The host knows which
// mounts lie in which only by their paths, so no link may put one inside another.
func (t *Table) resolve(e *entry) (string, error) {
	others := t.mountPoints()
	dir, err := Resolve("/", e.guest, others)
	if err != nil {
		return "", err
	}
	if dir == "/" {
		return "", fmt.Errorf("%w: it leads to /", errLink)
	}
	for _, other := range others {
		if vm.GuestWithin(other, dir) {
			return "", fmt.Errorf("%w: it leads to or around the mount at %s", errLink, other)
		}
	}
	return dir, nil
}

// mountPoints returns the resolved paths of the entries that are not detached.
func (t *Table) mountPoints() (dirs []string) {
	for _, e := range t.entries {
		if e.shown != (fileID{}) {
			dirs = append(dirs, e.dir)
		}
	}
	return dirs
}

// makePath makes what is missing of a path below top, and returns the whole. It follows no link.
func makePath(top, below string, isFile bool) (string, error) {
	names := strings.Split(below, "/")
	at := top
	for i, name := range names {
		at = path.Join(at, name)
		if err := makeIfMissing(at, isFile && i == len(names)-1); err != nil {
			return "", fmt.Errorf("%s: %w", path.Join(names[:i+1]...), err)
		}
	}
	return at, nil
}

func makeIfMissing(name string, isFile bool) error {
	stat, err := statCached(name)
	kind := stat.Mode & unix.S_IFMT
	switch {
	case errors.Is(err, unix.ENOENT) && isFile:
		fd, err := unix.Open(name, unix.O_CREAT|unix.O_EXCL|unix.O_WRONLY|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return err
		}
		return unix.Close(fd)
	case errors.Is(err, unix.ENOENT):
		return unix.Mkdir(name, 0o755)
	case err != nil:
		return err
	case kind == unix.S_IFLNK:
		return errLink
	case isFile && kind == unix.S_IFDIR:
		return unix.EISDIR
	case !isFile && kind != unix.S_IFDIR:
		return unix.ENOTDIR
	default:
		return nil
	}
}

// statCached is lstat without a request to the file system, which the host may not be serving.
func statCached(name string) (unix.Statx_t, error) {
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_STATX_DONT_SYNC
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, name, flags, unix.STATX_TYPE|unix.STATX_INO, &stat)
	return stat, err
}
