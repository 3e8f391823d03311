package files

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"unicode/utf8"

	"golang.org/x/text/transform"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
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
		err = errdefs.New(api.CodeInvalidArgument, "%s names a folder", request.Path).WithHint("Add the file's name, or ask for a folder.")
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

// encodeToMatch keeps appended text from leaving a file in two encodings. It converts
// the text for a UTF-16 file, and refuses it if the file's encoding is unknown. Content
// that is no UTF-8 text, such as more UTF-16, stays as it is.
func encodeToMatch(path string, content io.Reader) (io.Reader, error) {
	file, _, err := openRegular(path)
	if err != nil {
		return content, nil //nolint:nilerr // A file may take writes and no reads.
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(nonBlocking{file}, judgedBeforeAppend))
	encoding := utf16Of(head[:min(len(head), headSize)])
	if !encoding.IsUTF16() && (isUTF8(head) || textfile.IsBinary(head)) {
		return content, nil
	}

	buffered := bufio.NewReaderSize(content, judgedBeforeAppend)
	start, err := buffered.Peek(judgedBeforeAppend)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if !isUTF8(start) || bytes.IndexByte(start, 0) >= 0 {
		return buffered, nil
	}
	if encoding.IsUTF16() {
		return transform.NewReader(textfile.NewReader(buffered), encoding.Codec().NewEncoder()), nil
	}
	if !isASCII(string(start)) {
		return nil, errdefs.New(api.CodeInvalidArgument, "%s is not UTF-8, so adding text beyond ASCII would mix two encodings", path).
			WithHint("Convert the file first, as with `iconv -f ITS-ENCODING -t UTF-8`, or append with a command.")
	}
	return buffered, nil
}

// judgedBeforeAppend is how much of a file, and of what is appended to it, decides
// their encodings. Reading all of a long log would make each append slow.
const judgedBeforeAppend = 256 << 10

// isUTF8 allows for a character that the limit of judgedBeforeAppend has cut.
func isUTF8(head []byte) bool {
	if len(head) == judgedBeforeAppend {
		head = textfile.UTF8.Whole(head)
	}
	return utf8.Valid(head)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}
