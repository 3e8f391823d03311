package boot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxRunCopies is how much memory the copies of an image's files in /run may take. Further
// files are mounted from the disk.
const maxRunCopies = 4 << 20

// mountRun gives /run a tmpfs with what the image has there, since its servers count on that,
// as on /run/postgresql. An init system expects to find no files, so it gets only the folders.
func mountRun(onlyFolders bool) error {
	// The descriptor still leads to the image's folder once the tmpfs covers it.
	covered, openErr := unix.Open(runFS.target, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if openErr == nil {
		defer unix.Close(covered)
	}
	if err := runFS.mount(); err != nil {
		return err
	}
	// The boot goes on after a failure here, so every step is tried.
	errs := []error{os.Mkdir(runDir, 0o755)}
	if openErr == nil {
		copier := runCopier{onlyFolders: onlyFolders, room: maxRunCopies}
		errs = append(errs, copier.copyEntry("/proc/self/fd/"+strconv.Itoa(covered)+"/.", runFS.target))
	}
	makeSharedFolder("/run/lock")
	return errors.Join(errs...)
}

// makeSharedFolder makes a folder like /tmp, unless the image has it or its disk forbids it.
func makeSharedFolder(path string) {
	if unix.Mkdir(path, 0o755) == nil {
		_ = unix.Chmod(path, 0o1777)
	}
}

// runCopier copies the image's /run.
type runCopier struct {
	onlyFolders bool
	// room is how many more bytes may be copied.
	room int64
}

func (c *runCopier) copyContent(from, to string) error {
	entries, err := os.ReadDir(from)
	errs := []error{err}
	for _, entry := range entries {
		target := filepath.Join(to, entry.Name())
		if target == runDir || c.onlyFolders && !entry.IsDir() {
			continue
		}
		if err := c.copyEntry(filepath.Join(from, entry.Name()), target); err != nil {
			errs = append(errs, fmt.Errorf("copying %s: %w", target, err))
		}
	}
	return errors.Join(errs...)
}

func (c *runCopier) copyEntry(from, to string) error {
	var stat unix.Stat_t
	if err := unix.Lstat(from, &stat); err != nil {
		return err
	}
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		err = os.MkdirAll(to, 0o700)
		if err == nil {
			err = c.copyContent(from, to)
		}
	case unix.S_IFLNK:
		err = copyLink(from, to)
	case unix.S_IFREG:
		if stat.Size > c.room {
			return bindFile(from, to)
		}
		c.room -= stat.Size
		err = copyFile(from, to)
	default:
		err = unix.Mknod(to, stat.Mode, int(stat.Rdev))
	}
	// A folder gets its owner even if something in it could not be copied.
	return errors.Join(err, copyAttributes(&stat, to))
}

func copyLink(from, to string) error {
	target, err := os.Readlink(from)
	if err != nil {
		return err
	}
	return os.Symlink(target, to)
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o600)
}

func bindFile(from, to string) error {
	if err := os.WriteFile(to, nil, 0o600); err != nil {
		return err
	}
	return filesystem{source: from, target: to, flags: unix.MS_BIND}.mount()
}

func copyAttributes(stat *unix.Stat_t, to string) error {
	if err := os.Lchown(to, int(stat.Uid), int(stat.Gid)); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		return nil
	}
	if err := unix.Chmod(to, stat.Mode&0o7777); err != nil {
		return &fs.PathError{Op: "chmod", Path: to, Err: err}
	}
	return unix.UtimesNano(to, []unix.Timespec{stat.Atim, stat.Mtim})
}
