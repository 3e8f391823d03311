package files

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Write gives a file the content, or makes a folder.
func (u User) Write(request wire.WriteFile, content io.Reader) (wire.FileInfo, error) {
	path, err := followLinks(u.clean(request.Path))
	if err != nil {
		return wire.FileInfo{}, explain(err)
	}
	if err := u.write(path, request, content); err != nil {
		return wire.FileInfo{}, explain(err)
	}
	if err := writeMetadata(path, request); err != nil {
		return wire.FileInfo{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return wire.FileInfo{}, explain(err)
	}
	return describe(path, info), nil
}

func (u User) write(path string, request wire.WriteFile, content io.Reader) error {
	switch {
	case request.Folder:
		if err := u.Owner.MkdirAll(path); err != nil {
			return err
		}
		return chmodIfGiven(path, request.Mode)
	case strings.HasSuffix(request.Path, "/"):
		return errdefs.New(api.CodeInvalidArgument, "%s names a folder", request.Path).
			WithHint("Add the file's name, or ask for a folder.")
	case request.Append:
		if err := u.appendTo(path, request, content); err != nil {
			return err
		}
		return chmodIfGiven(path, request.Mode)
	default:
		return u.replace(path, request.Mode, content)
	}
}

func chmodIfGiven(path string, mode *fs.FileMode) error {
	if mode == nil {
		return nil
	}
	return os.Chmod(path, *mode)
}

// followLinks returns the file that a write to path reaches, whether it exists or not.
func followLinks(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil //nolint:nilerr // It is no link. The write reports other faults.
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
