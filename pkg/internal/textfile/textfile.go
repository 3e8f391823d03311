// Package textfile turns the files that people write into UTF-8. A byte-order
// mark says whether a file is UTF-16, and is dropped. No encoding is guessed:
// bytes without a mark pass unchanged.
package textfile

import (
	"bytes"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// NewReader returns the text of r.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode returns the text of a whole file.
func Decode(file []byte) []byte {
	text, _ := io.ReadAll(NewReader(bytes.NewReader(file))) // Bad UTF-16 becomes U+FFFD, so nothing fails.
	return text
}

// ReadFile returns the text of a file. It stops reading, and refuses the file,
// once the text is longer than limit bytes, which is a whole number of KiB.
func ReadFile(path string, limit int) ([]byte, error) { return read(path, limit, NewReader) }

// ReadRaw is ReadFile without the decoding, for a file that may be binary or is to be
// written back as it was.
func ReadRaw(path string, limit int) ([]byte, error) {
	return read(path, limit, func(file io.Reader) io.Reader { return file })
}

func read(path string, limit int, decode func(io.Reader) io.Reader) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// UTF-16 takes up to twice the bytes of its text, and a mark up to three.
	if info, err := file.Stat(); err == nil && info.Size() > 2*int64(limit)+3 {
		return nil, TooLarge(path, limit)
	}
	text, err := io.ReadAll(io.LimitReader(decode(file), int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limit {
		return nil, TooLarge(path, limit)
	}
	return text, nil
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
