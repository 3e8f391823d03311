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
	const maxLinks = 40
	dir := "/"
	rest := strings.Split(e.guest, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(dir, rest[0])
		rest = rest[1:]
		if other := t.otherMount(e, func(at string) bool { return at == next }); other != nil {
			return "", fmt.Errorf("%w: it leads into the mount at %s", errLink, other.guest)
		}
		target, err := os.Readlink(next)
		if err != nil {
			dir = next // It is no link, or makePath will say what is wrong with it.
			continue
		}
		links++
		if links > maxLinks {
			return "", unix.ELOOP
		}
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			dir = "/"
		}
	}
	if dir == "/" {
		return "", fmt.Errorf("%w: it leads to /", errLink)
	}
	if other := t.otherMount(e, func(at string) bool { return vm.GuestBelow(at, dir) }); other != nil {
		return "", fmt.Errorf("%w: it would cover the mount at %s", errLink, other.guest)
	}
	return dir, nil
}

// otherMount returns an entry other than e that is mounted at a path which matches, or nil.
func (t *Table) otherMount(e *entry, matches func(dir string) bool) *entry {
	for _, other := range t.entries {
		if other != e && other.shown != (fileID{}) && matches(other.dir) {
			return other
		}
	}
	return nil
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
	err := unix.Statx(unix.AT_FDCWD, name, flags, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_UID, &stat)
	return stat, err
}
