package files

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/transform"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func (u User) appendTo(path string, request wire.WriteFile, content io.Reader) error {
	if err := u.ensureRegular(path, request.Mode); err != nil {
		return err
	}
	if request.Text {
		encoded, err := encodeToMatch(path, content)
		if err != nil {
			return err
		}
		content = encoded
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

// ensureRegular makes an empty file if there is none. The lock keeps the second of two appends
// from replacing the file that the first has just made.
func (u User) ensureRegular(path string, mode *fs.FileMode) error {
	changing.Lock()
	defer changing.Unlock()
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return u.replace(path, mode, strings.NewReader(""))
	}
	if err != nil {
		return err
	}
	return requireRegular(path, info)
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
	head, _ := io.ReadAll(io.LimitReader(nonBlocking{file}, appendSampleSize))
	encoding := utf16Of(head[:min(len(head), headSize)])
	if !encoding.IsUTF16() && (isUTF8(head) || textfile.IsBinary(head)) {
		return content, nil
	}

	buffered := bufio.NewReaderSize(content, appendSampleSize)
	start, err := buffered.Peek(appendSampleSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if !isUTF8(start) || bytes.IndexByte(start, 0) >= 0 {
		return buffered, nil
	}
	if encoding.IsUTF16() {
		text := textfile.NewReader(buffered) // without any byte-order mark of its own
		return transform.NewReader(text, encoding.Codec().NewEncoder()), nil
	}
	if !isASCII(string(start)) {
		return nil, errdefs.New(api.CodeInvalidArgument,
			"%s is not UTF-8, so adding text beyond ASCII would mix two encodings", path).
			WithHint("Convert the file first, as with `iconv -f ITS-ENCODING -t UTF-8`, " +
				"or append with a command.")
	}
	return buffered, nil
}

// appendSampleSize is how much of a file, and of what is appended to it, decides
// their encodings. Reading all of a long log would make each append slow.
const appendSampleSize = 256 << 10

// isUTF8 allows for a character that the limit of appendSampleSize has cut.
func isUTF8(head []byte) bool {
	if len(head) == appendSampleSize {
		head = textfile.UTF8.TrimPartialEnd(head)
	}
	return utf8.Valid(head)
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}
