package worktree

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
)

// smallFileSize is the size up to which a file is read at once, so that its size and its
// content agree even while a program writes it.
const smallFileSize = 1 << 20

// Look calls use with what is at a path, and with its content if it has one. The entry has
// no hash. A folder that is empty counts as absent.
func (t *Tree) Look(name string, use func(manifest.Entry, io.Reader) error) error {
	at, err := t.locate(name, failIfMissing)
	if err == nil {
		return t.pathError("read", name, lookAt(at, name, use))
	}
	entry := manifest.Entry{Path: name}
	if errors.Is(err, unix.ENOTDIR) {
		entry.Kind = manifest.Blocked
	} else if !errors.Is(err, unix.ENOENT) {
		return t.pathError("read", name, err)
	}
	return use(entry, noContent())
}

func noContent() io.Reader { return strings.NewReader("") }

func lookAt(at place, name string, use func(manifest.Entry, io.Reader) error) error {
	entry, err := describe(at, name, time.Now())
	if err != nil {
		return err
	}
	switch {
	case entry.Kind.IsFile():
		return lookAtFile(at, entry, use)
	case entry.Kind == manifest.Link:
		target := make([]byte, manifest.MaxLinkSize)
		n, err := unix.Readlinkat(at.dir, at.name, target)
		if err != nil {
			return err
		}
		entry.Size = int64(n)
		return use(entry, bytes.NewReader(target[:n]))
	case entry.Kind == manifest.Folder && isEmptyFolder(at):
		entry.Kind = manifest.Absent
	}
	return use(entry, noContent())
}

func lookAtFile(at place, entry manifest.Entry, use func(manifest.Entry, io.Reader) error) error {
	file, err := openFile(at)
	if err != nil {
		return err
	}
	defer file.Close()
	if entry.Size > smallFileSize {
		return use(entry, io.LimitReader(file, entry.Size))
	}
	content := bytes.NewBuffer(make([]byte, 0, entry.Size+bytes.MinRead))
	entry.Size, err = content.ReadFrom(io.LimitReader(file, 2*smallFileSize))
	if err != nil {
		return err
	}
	return use(entry, content)
}

func isEmptyFolder(at place) bool {
	folder, err := openFile(at)
	if err != nil {
		return false
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// describe returns all of an entry but its hash. now must be from before the call.
func describe(at place, name string, now time.Time) (manifest.Entry, error) {
	entry := manifest.Entry{Path: name}
	var stat unix.Stat_t
	if err := unix.Fstatat(at.dir, at.name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		if errors.Is(err, unix.ENOENT) {
			return entry, nil
		}
		return entry, err
	}
	perm := fs.FileMode(stat.Mode).Perm()
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		entry.Kind = manifest.KindOf(perm)
		entry.Perm = perm
	case unix.S_IFLNK:
		entry.Kind = manifest.Link
	case unix.S_IFDIR:
		entry.Kind = manifest.Folder
		return entry, nil
	default:
		entry.Kind = manifest.Special
		return entry, nil
	}
	if stat.Size > manifest.MaxFileSize {
		return entry, manifest.ErrTooLarge(name)
	}
	entry.Size = stat.Size
	entry.Stamp = manifest.Stamp{Modified: stat.Mtim.Nano(), Changed: stat.Ctim.Nano(), Inode: stat.Ino}
	if !isSettled(entry.Stamp, now) {
		entry.Stamp.Changed = 0
	}
	return entry, nil
}

// isSettled reports whether the next write to a file is sure to change its stamp. One that
// comes within the same tick of the file system's clock would not.
func isSettled(stamp manifest.Stamp, now time.Time) bool {
	tick := 20 * time.Millisecond
	if stamp.Changed%int64(time.Second) == 0 {
		tick = 2 * time.Second // The file system keeps only seconds.
	}
	return stamp.Changed < now.Add(-tick).UnixNano()
}

// Hash reads a path, and returns its whole entry.
func (t *Tree) Hash(name string) (entry manifest.Entry, err error) {
	err = t.Look(name, t.hashInto(&entry))
	return entry, err
}

func (t *Tree) hashInto(hashed *manifest.Entry) func(manifest.Entry, io.Reader) error {
	return func(entry manifest.Entry, content io.Reader) (err error) {
		if entry.Kind.HasContent() {
			entry.Version, err = manifest.VersionOf(entry.Kind, content, t.buffer)
		}
		*hashed = entry
		return err
	}
}
