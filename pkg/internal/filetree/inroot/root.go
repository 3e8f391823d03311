// Package inroot works in a folder as if it were "/". All paths are absolute within that root.
//
// The kernel never follows a link here. Resolve follows them in the root's terms and returns a path
// without any, and a Root opens each folder of such a path by its name alone. So nothing leads out
// of the root, even if the tree changes meanwhile. os.Root will not do: it refuses absolute links,
// which every image has.
package inroot

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxPath is the length of the longest path that Linux takes.
const MaxPath = 4095

const folderFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC

// Root is an open folder. Its methods take clean paths that lead through no link.
// It is not safe for concurrent use.
type Root struct {
	// open has the root and each folder down to the one that was used last, so that
	// a walk opens each folder once.
	open []openFolder
}

type openFolder struct {
	path string
	fd   int
}

// Open opens the folder dir as a root.
func Open(dir string) (*Root, error) {
	fd, err := openAt(unix.AT_FDCWD, dir, folderFlags)
	if err != nil {
		return nil, PathError("open", dir, err)
	}
	return &Root{open: []openFolder{{path: "/", fd: fd}}}, nil
}

// Reopen returns another Root of the same folder, for another goroutine.
func (r *Root) Reopen() (*Root, error) {
	if len(r.open) == 0 {
		return nil, fs.ErrClosed
	}
	fd, err := openAt(r.open[0].fd, ".", folderFlags)
	if err != nil {
		return nil, PathError("open", "/", err)
	}
	return &Root{open: []openFolder{{path: "/", fd: fd}}}, nil
}

// Close closes the root.
func (r *Root) Close() { r.keep(0) }

func (r *Root) keep(count int) {
	for _, folder := range r.open[count:] {
		_ = unix.Close(folder.fd)
	}
	r.open = r.open[:count]
}

// Folder returns a descriptor of a folder, which is good until the next call of any method.
func (r *Root) Folder(dir string) (int, error) {
	shared := len(r.open)
	for shared > 1 && !isWithin(dir, r.open[shared-1].path) {
		shared--
	}
	r.keep(shared)
	for {
		last := r.open[len(r.open)-1]
		if last.path == dir {
			return last.fd, nil
		}
		name, _, _ := strings.Cut(strings.TrimPrefix(dir[len(last.path):], "/"), "/")
		next := path.Join(last.path, name)
		if name == "" || name == "." || name == ".." {
			return -1, PathError("open", dir, unix.EINVAL)
		}
		fd, err := openAt(last.fd, name, folderFlags|unix.O_NOFOLLOW)
		if err != nil {
			return -1, PathError("open", next, err)
		}
		r.open = append(r.open, openFolder{path: next, fd: fd})
	}
}

func isWithin(file, dir string) bool {
	rest, found := strings.CutPrefix(file, dir)
	return found && (rest == "" || rest[0] == '/')
}

// Parent returns the Folder that holds a file, and the file's name there.
func (r *Root) Parent(file string) (folder int, name string, err error) {
	if file == "/" {
		return r.open[0].fd, ".", nil
	}
	folder, err = r.Folder(path.Dir(file))
	return folder, path.Base(file), err
}

// Lstat describes a file, or a link itself.
func (r *Root) Lstat(file string) (unix.Stat_t, error) {
	var stat unix.Stat_t
	folder, name, err := r.Parent(file)
	if err != nil {
		return stat, err
	}
	for {
		err := unix.Fstatat(folder, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if !errors.Is(err, unix.EINTR) {
			return stat, PathError("lstat", file, err)
		}
	}
}

// Readlink returns the target of a link.
func (r *Root) Readlink(file string) (string, error) {
	folder, name, err := r.Parent(file)
	if err != nil {
		return "", err
	}
	var target [MaxPath + 1]byte
	size, err := unix.Readlinkat(folder, name, target[:])
	if err != nil {
		return "", PathError("readlink", file, err)
	}
	return string(target[:size]), nil
}

// Names lists a folder, in order.
func (r *Root) Names(dir string) ([]string, error) {
	folder, err := r.Folder(dir)
	if err != nil {
		return nil, err
	}
	fd, err := openAt(folder, ".", folderFlags)
	if err != nil {
		return nil, PathError("open", dir, err)
	}
	listing := os.NewFile(uintptr(fd), dir)
	defer listing.Close()
	names, err := listing.Readdirnames(-1)
	slices.Sort(names)
	return names, err
}

// OpenFile opens a file for reading, and returns a descriptor that the caller closes.
// It does not wait if a pipe has taken the file's place.
func (r *Root) OpenFile(file string) (int, error) {
	folder, name, err := r.Parent(file)
	if err != nil {
		return -1, err
	}
	fd, err := openAt(folder, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC)
	return fd, PathError("open", file, err)
}

func openAt(folder int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(folder, name, flags, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// PathError adds the operation and the path to the error of a system call, unless that is nil.
func PathError(op, file string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: file, Err: err}
}
