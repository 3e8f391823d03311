package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/archive"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Write gives a file the content, or makes a folder.
func (u User) Write(request wire.WriteFile, content io.Reader) (wire.FileInfo, error) {
	path, err := followLinks(u.clean(request.Path))
	switch {
	case err != nil:
	case request.Folder:
		err = u.Owner.MkdirAll(path)
	case strings.HasSuffix(request.Path, "/"):
		err = errdefs.New(errdefs.InvalidArgument, "%s names a folder", request.Path).WithHint("Add the file's name, or ask for a folder.")
	case request.Append:
		err = u.extend(path, request.Mode, content)
	default:
		err = u.replace(path, request.Mode, content)
	}
	if err == nil && request.Mode != nil && (request.Folder || request.Append) {
		err = os.Chmod(path, *request.Mode)
	}
	if err != nil {
		return wire.FileInfo{}, explain(err)
	}
	info, err := os.Stat(path)
	if err != nil {
		return wire.FileInfo{}, explain(err)
	}
	return describe(path, info), nil
}

// followLinks returns the file that a write to path reaches, whether it exists or not.
func followLinks(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // It is no link; the write will meet any other fault.
		}
		if !filepath.IsAbs(target) {
			dir, err := filepath.EvalSymlinks(filepath.Dir(path))
			if err != nil {
				return "", err
			}
			target = filepath.Join(dir, target)
		}
		path = target
	}
	return "", &fs.PathError{Op: "open", Path: path, Err: syscall.ELOOP}
}

// replace writes a new file in place of path, with the old one's owner and,
// unless one is given, its mode.
func (u User) replace(path string, mode *fs.FileMode, content io.Reader) error {
	owner, perm := u.Owner, fs.FileMode(0o644)
	info, err := os.Stat(path)
	if err == nil {
		old := describe(path, info)
		owner, perm = &archive.Owner{UID: int(old.UID), GID: int(old.GID)}, old.Mode
		err = requireRegular(path, info)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = u.Owner.MkdirAll(filepath.Dir(path))
	}
	if err != nil {
		return err
	}
	if mode != nil {
		perm = *mode
	}
	err = hostfs.Replace(path, perm, func(file *os.File) error {
		if _, err := io.Copy(file, content); err != nil || owner == nil {
			return err
		}
		return file.Chown(owner.UID, owner.GID)
	})
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errdefs.New(errdefs.From(errno).Code, "cannot replace %s in the guest: %w", path, errno).
			WithHint("Its folder has to take a new file: check for a read-only mount, a hidden name or a full disk. For /proc and /sys use `mirage exec` (vm_exec).")
	}
	return err
}

func (u User) extend(path string, mode *fs.FileMode, content io.Reader) error {
	changing.Lock()
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = u.replace(path, mode, strings.NewReader(""))
	} else if err == nil {
		err = requireRegular(path, info)
	}
	changing.Unlock()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
