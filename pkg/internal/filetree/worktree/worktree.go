// Package worktree reads and writes the folder of a workspace. The host and the guest both
// use it, each on its own copy.
//
// It follows no link below the top of the folder, so whatever the folder holds, nothing
// outside it is read or written.
package worktree

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
)

const (
	openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	bufferSize = 128 << 10
)

// Tree is an open folder. It is not safe for concurrent use.
type Tree struct {
	dir   string
	owner *archive.Owner
	// open has the top, and then each folder on the way to the last path that was used. Paths
	// mostly come in order, so few folders are opened twice.
	open   []openedFolder
	buffer []byte
}

type openedFolder struct {
	name string
	fd   int
}

// Open opens the folder dir. owner, unless nil, is given everything new in it.
func Open(dir string, owner *archive.Owner) (*Tree, error) {
	fd, err := unix.Open(dir, openFolder&^unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	return &Tree{
		dir:    dir,
		owner:  owner,
		open:   []openedFolder{{fd: fd}},
		buffer: make([]byte, bufferSize),
	}, nil
}

// Close releases the folder.
func (t *Tree) Close() { t.keepOpen(0) }

func (t *Tree) top() int { return t.open[0].fd }

// keepOpen closes all but the outermost count folders.
func (t *Tree) keepOpen(count int) {
	for _, folder := range t.open[count:] {
		_ = unix.Close(folder.fd)
	}
	t.open = t.open[:count]
}

// place is a name in an open folder.
type place struct {
	dir  int
	name string
}

// missing says what locate does about a folder that is not there.
type missing int

const (
	failIfMissing missing = iota
	makeIfMissing
	// makeInAnyCase also deletes a file or a link that has the folder's name.
	makeInAnyCase
)

// locate opens the folders that lead to a path. The result lasts until the next call. The
// error is ENOTDIR if something else than a folder is on the way.
func (t *Tree) locate(name string, how missing) (place, error) {
	depth := 1
	for {
		folder, rest, found := strings.Cut(name, "/")
		if !found {
			return place{dir: t.open[depth-1].fd, name: name}, nil
		}
		if depth == len(t.open) || t.open[depth].name != folder {
			t.keepOpen(depth)
			fd, err := t.enter(place{dir: t.open[depth-1].fd, name: folder}, how)
			if err != nil {
				return place{}, err
			}
			t.open = append(t.open, openedFolder{name: folder, fd: fd})
		}
		name = rest
		depth++
	}
}

func (t *Tree) enter(at place, how missing) (int, error) {
	fd, err := unix.Openat(at.dir, at.name, openFolder, 0)
	if errors.Is(err, unix.ELOOP) {
		err = unix.ENOTDIR // Systems differ in what they say of a link.
	}
	switch {
	case errors.Is(err, unix.ENOTDIR) && how == makeInAnyCase:
		if err := unix.Unlinkat(at.dir, at.name, 0); err != nil {
			return -1, err
		}
	case !errors.Is(err, unix.ENOENT) || how == failIfMissing:
		return fd, err
	}
	if err := unix.Mkdirat(at.dir, at.name, 0o777); err != nil {
		return -1, err
	}
	if err := t.giveAway(at); err != nil {
		return -1, err
	}
	return unix.Openat(at.dir, at.name, openFolder, 0)
}

// giveAway gives something new to the tree's owner.
func (t *Tree) giveAway(at place) error {
	if t.owner == nil {
		return nil
	}
	return unix.Fchownat(at.dir, at.name, t.owner.UID, t.owner.GID, unix.AT_SYMLINK_NOFOLLOW)
}

// pruneAbove deletes the folders that held a path and are empty now, as Git does. It spares those
// that are about to get another file, and so keep their owner and permissions.
func (t *Tree) pruneAbove(name string, needed manifest.Folders) {
	for dir := path.Dir(name); dir != "." && !needed[dir]; dir = path.Dir(dir) {
		at, err := t.locate(dir, failIfMissing)
		if err != nil {
			continue
		}
		err = unix.Unlinkat(at.dir, at.name, unix.AT_REMOVEDIR)
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return
		}
		t.keepOpen(1) // It may have been among the open ones.
	}
}

// openFile never waits, even if a pipe has taken the file's place.
func openFile(at place) (*os.File, error) {
	fd, err := unix.Openat(at.dir, at.name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), at.name), nil
}

// pathError names the file in the error of a system call.
func (t *Tree) pathError(verb, name string, err error) error {
	if _, isBare := err.(unix.Errno); !isBare { //nolint:errorlint // A wrapped one has its path.
		return err
	}
	return &fs.PathError{Op: verb, Path: filepath.Join(t.dir, name), Err: err}
}
