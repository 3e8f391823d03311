// Package partialfile names the files that are still being written in a user's folder.
// Mirage's garbage collection does not look there, so what a killed process leaves behind has
// to be found another way.
//
// A partial file or folder is named after its target, and its writer holds a lock on it.
// The next writer of that target deletes one that nobody has locked.
package partialfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Suffix follows the target's name.
const Suffix = ".mirage-partial"

// maxStem leaves room for the suffix in a name of 255 bytes.
const maxStem = 220

// maxWriters bounds how many may write one target at the same time.
const maxWriters = 1000

// Partial is a new, empty and owner-only file or folder.
type Partial struct {
	// Name is its name in its folder.
	Name string
	// FD holds the lock. The caller closes it after renaming or deleting the entry.
	FD int
}

// Create makes a partial file for a target in the open folder dir.
func Create(dir int, target string) (Partial, error) { return claim(dir, target, false) }

// Mkdir makes a partial folder for a target in the open folder dir.
func Mkdir(dir int, target string) (Partial, error) { return claim(dir, target, true) }

func claim(dir int, target string, isDir bool) (Partial, error) {
	if len(target) > maxStem {
		target = strings.ToValidUTF8(target[:maxStem], "")
	}
	// Those who write one target at the same time each get a number.
	for number := 1; number <= maxWriters; number++ {
		name := target + Suffix
		if number > 1 {
			name += "-" + strconv.Itoa(number)
		}
		fd, err := create(dir, name, isDir)
		if errors.Is(err, unix.EEXIST) && removeAbandoned(dir, name, isDir) {
			fd, err = create(dir, name, isDir)
		}
		if !errors.Is(err, unix.EEXIST) {
			return Partial{Name: name, FD: fd}, err
		}
	}
	return Partial{}, unix.EBUSY
}

// create fails with EEXIST if the name is, or has become, another's.
func create(dir int, name string, isDir bool) (int, error) {
	flags := unix.O_RDWR | unix.O_CREAT | unix.O_EXCL | unix.O_CLOEXEC
	if isDir {
		if err := unix.Mkdirat(dir, name, 0o700); err != nil {
			return -1, err
		}
		flags = openFolder
	}
	fd, err := unix.Openat(dir, name, flags, 0o600)
	if isDir && errors.Is(err, unix.ENOENT) {
		return -1, unix.EEXIST
	}
	if err != nil {
		return -1, err
	}
	// Until it is locked, another writer may take it for abandoned and delete it. On a file
	// system without locks, lock fails in another way, and nothing is ever taken for abandoned.
	if errors.Is(lock(fd), unix.EWOULDBLOCK) || wasDeleted(dir, name, fd) {
		_ = unix.Close(fd)
		return -1, unix.EEXIST
	}
	return fd, nil
}

func lock(fd int) error { return unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB) }

// wasDeleted wants both no links and no name, since a network file system may report either
// one by mistake.
func wasDeleted(dir int, name string, fd int) bool {
	var opened unix.Stat_t
	return unix.Fstat(fd, &opened) == nil && opened.Nlink == 0 && !isNamed(dir, name, fd)
}

// isNamed reports whether name still leads to what fd has open.
func isNamed(dir int, name string, fd int) bool {
	var opened, named unix.Stat_t
	if unix.Fstat(fd, &opened) != nil {
		return false
	}
	if unix.Fstatat(dir, name, &named, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return false
	}
	return opened.Ino == named.Ino
}

// removeAbandoned deletes a partial file or folder, unless its writer still holds the lock.
func removeAbandoned(dir int, name string, isDir bool) (removed bool) {
	const flags = unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_CLOEXEC
	// NFS locks only what is open for writing.
	fd, err := unix.Openat(dir, name, unix.O_RDWR|flags, 0)
	if err != nil {
		fd, err = unix.Openat(dir, name, unix.O_RDONLY|flags, 0)
	}
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	if lock(fd) != nil || !isNamed(dir, name, fd) {
		return false
	}
	if isDir {
		return RemoveAll(dir, name) == nil
	}
	return unix.Unlinkat(dir, name, 0) == nil
}

const openFolder = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC

// RemoveAll deletes what it can of a partial tree, read-only or not. It follows no link.
func RemoveAll(dir int, name string) error {
	if unix.Unlinkat(dir, name, 0) == nil {
		return nil
	}
	fd, err := unix.Openat(dir, name, openFolder, 0)
	if errors.Is(err, unix.EACCES) && unix.Fchmodat(dir, name, 0o700, 0) == nil {
		fd, err = unix.Openat(dir, name, openFolder, 0)
	}
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	// If any of this fails, the folder stays full, and the last step reports that.
	_ = unix.Fchmod(fd, 0o700)
	names, _ := folder.Readdirnames(-1)
	for _, name := range names {
		_ = RemoveAll(fd, name)
	}
	return unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
}

// Replace is hostfs.Replace for a file outside Mirage's own folders.
func Replace(path string, perm fs.FileMode, write func(*os.File) error) error {
	folder, err := os.OpenFile(filepath.Dir(path), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer folder.Close()
	dir := int(folder.Fd())
	partial, err := Create(dir, filepath.Base(path))
	if err != nil {
		return &fs.PathError{Op: "create", Path: path, Err: err}
	}
	file := os.NewFile(uintptr(partial.FD), filepath.Join(folder.Name(), partial.Name))
	defer file.Close()

	if err := fillAndRename(file, path, perm, write); err != nil {
		_ = unix.Unlinkat(dir, partial.Name, 0)
		return err
	}
	return folder.Sync()
}

func fillAndRename(file *os.File, path string, perm fs.FileMode, write func(*os.File) error) error {
	if err := write(file); err != nil {
		return err
	}
	if err := file.Chmod(perm); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// WriteFile is Replace for content that is at hand.
func WriteFile(path string, content []byte, perm fs.FileMode) error {
	return Replace(path, perm, func(file *os.File) error {
		_, err := file.Write(content)
		return err
	})
}
