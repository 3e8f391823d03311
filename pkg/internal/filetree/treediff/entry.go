package treediff

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// entry is a name in a folder of one of the two trees.
type entry struct {
	dir  *os.Root
	name string
	// info is nil if this tree has no such entry.
	info fs.FileInfo
}

func lookUp(dir *os.Root, name string) (entry, error) {
	if dir == nil {
		return entry{}, nil
	}
	info, err := dir.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return entry{}, nil
	}
	return entry{dir: dir, name: name, info: info}, err
}

func (e entry) exists() bool          { return e.info != nil }
func (e entry) isFolder() bool        { return e.exists() && e.info.IsDir() }
func (e entry) isFile() bool          { return e.exists() && e.info.Mode().IsRegular() }
func (e entry) stat() *syscall.Stat_t { return e.info.Sys().(*syscall.Stat_t) }

func (e entry) mode() fs.FileMode {
	if !e.exists() {
		return 0
	}
	return e.info.Mode()
}

func (e entry) owner() Owner {
	if !e.exists() {
		return Owner{}
	}
	return Owner{UID: e.stat().Uid, GID: e.stat().Gid}
}

// openFolder returns nothing for an entry that is not a folder.
func (e entry) openFolder() (*os.Root, []string, error) {
	if !e.isFolder() {
		return nil, nil, nil
	}
	file, err := e.dir.Open(e.name)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	names, err := file.Readdirnames(-1)
	if err != nil {
		return nil, nil, err
	}
	folder, err := e.dir.OpenRoot(e.name)
	return folder, names, err
}

// areSame compares two entries that exist, but not what folders hold.
func areSame(ctx context.Context, before, after entry, readAll bool) (bool, error) {
	a, b := before.stat(), after.stat()
	if a.Mode != b.Mode || a.Uid != b.Uid || a.Gid != b.Gid || a.Rdev != b.Rdev {
		return false, nil
	}
	if after.isFile() && a.Size != b.Size {
		return false, nil
	}
	// Every change of a file sets its ctime, and no call can set that back.
	if !readAll && a.Ino == b.Ino && changeTime(a) == changeTime(b) {
		return true, nil
	}
	switch after.mode().Type() {
	case fs.ModeSymlink:
		return sameTarget(before, after)
	case fs.ModeDir:
		return compareOpen(ctx, before, after, sameAttributes)
	case 0: // a regular file
		return compareOpen(ctx, before, after, sameAttributes, sameContent)
	default:
		return true, nil
	}
}

func sameTarget(before, after entry) (bool, error) {
	oldTarget, err := before.dir.Readlink(before.name)
	if err != nil {
		return false, err
	}
	newTarget, err := after.dir.Readlink(after.name)
	return oldTarget == newTarget, err
}

// check reports whether two files agree in one respect.
type check func(ctx context.Context, a, b *os.File) (bool, error)

// compareOpen reports whether two files or folders pass every check.
func compareOpen(ctx context.Context, before, after entry, checks ...check) (bool, error) {
	a, err := before.dir.Open(before.name)
	if err != nil {
		return false, err
	}
	defer a.Close()
	b, err := after.dir.Open(after.name)
	if err != nil {
		return false, err
	}
	defer b.Close()
	for _, agree := range checks {
		if same, err := agree(ctx, a, b); err != nil || !same {
			return false, err
		}
	}
	return true, nil
}

// sameContent is for two files of one size.
func sameContent(ctx context.Context, a, b *os.File) (bool, error) {
	const maxPiece = 1 << 20
	info, err := a.Stat()
	if err != nil {
		return false, err
	}
	left := info.Size()
	pieceA := make([]byte, min(left, maxPiece))
	pieceB := make([]byte, len(pieceA))
	for left > 0 && ctx.Err() == nil {
		n := min(left, maxPiece)
		if _, err := io.ReadFull(a, pieceA[:n]); err != nil {
			return false, err
		}
		if _, err := io.ReadFull(b, pieceB[:n]); err != nil {
			return false, err
		}
		if !bytes.Equal(pieceA[:n], pieceB[:n]) {
			return false, nil
		}
		left -= n
	}
	return true, ctx.Err()
}

// sameAttributes compares extended attributes, which hold ACLs and a program's capabilities.
func sameAttributes(_ context.Context, a, b *os.File) (bool, error) {
	ofA, err := attributesOf(a)
	if err != nil {
		return false, err
	}
	ofB, err := attributesOf(b)
	return maps.Equal(ofA, ofB), err
}

// attributesOf returns the value of each extended attribute, by name.
func attributesOf(file *os.File) (map[string]string, error) {
	const maxAttributeSize = 64 << 10
	fd := int(file.Fd())
	attributes := map[string]string{}
	if size, err := unix.Flistxattr(fd, nil); err != nil || size == 0 {
		return attributes, nil //nolint:nilerr // The file system has no attributes.
	}
	buffer := make([]byte, maxAttributeSize)
	size, err := unix.Flistxattr(fd, buffer)
	if err != nil {
		return nil, err
	}
	for name := range strings.SplitSeq(strings.TrimSuffix(string(buffer[:size]), "\x00"), "\x00") {
		size, err := unix.Fgetxattr(fd, name, buffer)
		if err != nil {
			return nil, err
		}
		attributes[name] = string(buffer[:size])
	}
	return attributes, nil
}
