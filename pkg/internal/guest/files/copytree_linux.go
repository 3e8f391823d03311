package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// CopyTree copies a folder within the guest as `cp -ax` does: with owners, modes, times, links and
// attributes, and without what other file systems have in it. to must not exist.
func CopyTree(from, to string) error {
	var top unix.Stat_t
	if err := unix.Lstat(from, &top); err != nil {
		return &fs.PathError{Op: "lstat", Path: from, Err: err}
	}
	return treeCopier{device: top.Dev, copies: map[uint64]string{}}.copy(from, to)
}

type treeCopier struct {
	device uint64
	// copies has the first copy of each file that has several names, by inode.
	copies map[uint64]string
}

func (c treeCopier) copy(from, to string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: from, Err: err}
	}
	if stat.Dev != c.device {
		return nil
	}
	if first, isCopied := c.copies[stat.Ino]; isCopied {
		return os.Link(first, to)
	}
	kind := stat.Mode & unix.S_IFMT
	if kind != unix.S_IFDIR && stat.Nlink > 1 {
		c.copies[stat.Ino] = to
	}
	var err error
	switch kind {
	case unix.S_IFDIR:
		err = c.copyFolder(from, to)
	case unix.S_IFREG:
		err = copyRegular(from, to)
	case unix.S_IFLNK:
		err = copySymlink(from, to)
	default:
		err = os.NewSyscallError("mknod", unix.Mknod(to, stat.Mode, int(stat.Rdev)))
	}
	if err != nil {
		return err
	}
	return CopyMetadata(from, to)
}

func (c treeCopier) copyFolder(from, to string) error {
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := c.copy(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func copyRegular(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

func copySymlink(from, to string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

// CopyMetadata gives to the owner, mode, attributes and times of from. It follows no link.
func CopyMetadata(from, to string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return &fs.PathError{Op: "lstat", Path: from, Err: err}
	}
	// The owner comes first, since changing it clears setuid and capabilities.
	if err := os.Lchown(to, int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		if err := unix.Chmod(to, stat.Mode&0o7777); err != nil {
			return &fs.PathError{Op: "chmod", Path: to, Err: err}
		}
		found, err := readAttributes(from)
		if err != nil {
			return err
		}
		if err := found.applyTo(to); err != nil {
			return err
		}
	}
	times := []unix.Timespec{stat.Atim, stat.Mtim}
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(unix.AT_FDCWD, to, times, unix.AT_SYMLINK_NOFOLLOW))
}
