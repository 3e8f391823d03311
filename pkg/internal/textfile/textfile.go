// Package textfile turns the files that people write into UTF-8. A byte-order
// mark says whether a file is UTF-16, and is dropped. No encoding is guessed:
// bytes without a mark pass unchanged.
package textfile

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// NewReader returns the text of r. All decoding goes through here.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode returns the text of a whole file.
func Decode(file []byte) []byte {
	// Bad UTF-16 becomes U+FFFD, so nothing fails.
	text, _ := io.ReadAll(NewReader(bytes.NewReader(file)))
	return text
}

// TrimUTF8Mark takes the place of Decode for Git's files. Git skips a UTF-8 mark, but does not
// read UTF-16, and Mirage must find the same rules in such a file as Git does. The decoder
// unicode.UTF8BOM will not do, because it replaces the bytes of file names that are not UTF-8.
func TrimUTF8Mark(file string) string { return strings.TrimPrefix(file, string(UTF8)) }

// ReadFile returns the text of a file. It stops reading, and refuses the file,
// once the text is longer than limit bytes, which is a whole number of KiB.
func ReadFile(path string, limit int) ([]byte, error) {
	text, _, err := ReadForEditing(path, limit)
	return text, err
}

// ReadForEditing is ReadFile for a file that will be written back. It also returns the file's
// encoding, whose Encode method saves the new text as the user had saved the old.
func ReadForEditing(path string, limit int) ([]byte, Encoding, error) {
	file, err := open(path, limit)
	if err != nil {
		return nil, Unmarked, err
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	head, _ := buffered.Peek(len(UTF8)) // The read below meets the same error.
	encoding := EncodingOf(head)
	text, err := readAll(NewReader(buffered), path, limit)
	return text, encoding, err
}

// ReadRaw is ReadFile without the decoding, for a file that may be binary.
func ReadRaw(path string, limit int) ([]byte, error) {
	file, err := open(path, limit)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readAll(file, path, limit)
}

// open refuses, without reading it, a file whose text cannot be within the limit.
func open(path string, limit int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	// UTF-16 takes up to twice the bytes of its text, and a mark up to three.
	if info, err := file.Stat(); err == nil && info.Size() > 2*int64(limit)+3 {
		file.Close()
		return nil, TooLarge(path, limit)
	}
	return file, nil
}

func readAll(r io.Reader, path string, limit int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, TooLarge(path, limit)
	}
	return data, nil
}

// TooLarge returns the refusal of a file that passes its limit.
func TooLarge(path string, limit int) error {
	size, unit := limit>>10, "KiB"
	if limit%(1<<20) == 0 {
		size, unit = limit>>20, "MiB"
	}
	return errdefs.New(api.CodeLimitExceeded, "%s is larger than %d %s", path, size, unit).
		WithHint("Check that it is the right file, and shorten it.")
}
