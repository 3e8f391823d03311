package files

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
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
		err = u.extend(path, request, content)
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

func (u User) extend(path string, request wire.WriteFile, content io.Reader) error {
	changing.Lock()
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = u.replace(path, request.Mode, strings.NewReader(""))
	} else if err == nil {
		err = requireRegular(path, info)
	}
	changing.Unlock()
	if err != nil {
		return err
	}
	if request.Text {
		if content, err = encodeToMatch(path, content); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// encodeToMatch converts text that is to be added to a UTF-16 file. Content that
// is no UTF-8 text, such as more UTF-16, stays as it is.
func encodeToMatch(path string, content io.Reader) (io.Reader, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return content, nil //nolint:nilerr // A file may take writes and no reads.
	}
	defer file.Close()
	head := make([]byte, headSize)
	n, _ := file.ReadAt(head, 0)
	encoding := utf16Of(head[:n])
	if !encoding.IsUTF16() {
		return content, nil
	}
	buffered := bufio.NewReaderSize(content, headSize)
	start, err := buffered.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if start = textfile.UTF8.Whole(start); !utf8.Valid(start) || textfile.IsBinary(start) {
		return buffered, nil
	}
	return encode(textfile.NewReader(buffered), encoding), nil
}
