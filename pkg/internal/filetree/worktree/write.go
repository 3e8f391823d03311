package worktree

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
)

// Put writes a file or a link in the place of whatever is there, or deletes that for an
// absent entry. It is for a tree that nobody uses yet: see Edit for one that somebody does.
// It returns the entry with its new stamp.
//
// A new file gets the entry's time. One that replaces another gets the present time, so that
// a build takes it for changed.
func (t *Tree) Put(entry manifest.Entry, content io.Reader) (manifest.Entry, error) {
	if entry.Kind == manifest.Absent {
		return entry, t.pathError("delete", entry.Path, t.remove(entry.Path))
	}
	at, err := t.locate(entry.Path, makeInAnyCase)
	if err != nil {
		return entry, t.pathError("write", entry.Path, err)
	}
	if err := t.put(at, entry, content); err != nil {
		return entry, t.pathError("write", entry.Path, err)
	}
	// Nobody else writes here, so the stamp can be relied on at once.
	written, err := describe(at, entry.Path, time.Now().Add(time.Hour))
	entry.Stamp = written.Stamp
	return entry, t.pathError("write", entry.Path, err)
}

func (t *Tree) remove(name string) error {
	at, err := t.locate(name, failIfMissing)
	if err == nil {
		err = unix.Unlinkat(at.dir, at.name, 0)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) {
		return err
	}
	t.pruneAbove(name, nil)
	return nil
}

func (t *Tree) put(at place, entry manifest.Entry, content io.Reader) error {
	create, err := t.creator(entry, content)
	if err != nil {
		return err
	}
	err = create(at)
	if err == nil {
		modified := unix.NsecToTimespec(entry.Stamp.Modified)
		return unix.UtimesNanoAt(at.dir, at.name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	}
	if !errors.Is(err, unix.EEXIST) {
		return err
	}
	if err := partialfile.RemoveAll(at.dir, at.name); err != nil {
		return err
	}
	return create(at)
}

// creator returns what makes a new file or link with a content. It can be called again if it
// has failed with EEXIST.
func (t *Tree) creator(entry manifest.Entry, content io.Reader) (func(place) error, error) {
	if entry.Kind != manifest.Link {
		return func(at place) error { return t.createFile(at, entry.Kind, content) }, nil
	}
	target, err := io.ReadAll(content)
	return func(at place) error {
		if err := unix.Symlinkat(string(target), at.dir, at.name); err != nil {
			return err
		}
		return t.giveAway(at)
	}, err
}

// createFile leaves the permissions to the umask, as Git does.
func (t *Tree) createFile(at place, kind manifest.Kind, content io.Reader) error {
	perm := uint32(withKind(0o666, kind))
	fd, err := unix.Openat(at.dir, at.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, perm)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), at.name)
	// Hiding the other methods of both makes the copy use the buffer.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, struct{ io.Reader }{content}, t.buffer)
	if err := errors.Join(err, file.Close()); err != nil {
		if errno, ok := errors.AsType[unix.Errno](err); ok {
			return errno // The caller knows a better name for the file.
		}
		return err
	}
	return t.giveAway(at)
}

// withKind changes as little of some permissions as it takes to make them those of a kind.
func withKind(perm fs.FileMode, kind manifest.Kind) fs.FileMode {
	const (
		mayRead = 0o444
		mayRun  = 0o111
	)
	switch {
	case manifest.KindOf(perm) == kind:
		return perm
	case kind == manifest.Executable:
		return perm | (perm&mayRead)>>2 | 0o100
	}
	return perm &^ mayRun
}
