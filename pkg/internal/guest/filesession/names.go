package filesession

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// renameToFreeName looks first, since not every file system can rename without replacing.
func renameToFreeName(name, newName string) error {
	if _, err := statAt(unix.AT_FDCWD, newName, unix.AT_SYMLINK_NOFOLLOW); err == nil {
		return unix.EEXIST
	}
	return retry(func() error { return unix.Rename(name, newName) })
}

// realpath resolves every link. The last part may be missing, since clients ask for the real
// path of a folder before they make it.
func realpath(name string) (string, error) {
	if name == "" {
		return "", unix.ENOENT
	}
	resolved, err := filepath.EvalSymlinks(name)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	folder, last := path.Split(strings.TrimRight(name, "/"))
	resolved, err = filepath.EvalSymlinks(folder)
	if err != nil {
		return "", err
	}
	return path.Join(resolved, last), nil
}
