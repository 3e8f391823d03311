package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// The kernel makes up the files of /proc and /sys as they are read. They state a
// size of 0 or of one page, and many cannot be read from the middle.
const (
	// maxPageSize is the largest size that such a file states.
	maxPageSize = 64 << 10
	// maxBuffered is how much of one is read into memory to find its end.
	maxBuffered = 256 << 10
	// maxMeasured is how far a longer one is read when its end is asked for.
	maxMeasured = 256 << 20
)

const (
	// headSize is how much of a file decides whether it is text, as in Git.
	headSize = 8000
	// pieceSize is the longest piece of a line that is in memory at once.
	pieceSize = 64 << 10
)

// source is a file that is open for reading at any offset.
type source struct {
	content io.ReaderAt
	// size is the real size if measured is set. Otherwise it is what the file states.
	size     int64
	measured bool
	// head is the start of the file, as far as it can be read.
	head []byte
	// encoding is Unmarked unless the file is text in UTF-16.
	encoding textfile.Encoding
}

// newSource reads the start of a file into buffer, which belongs to the source
// for as long as that is used.
func newSource(ctx context.Context, file *os.File, info fs.FileInfo, buffer *bytes.Buffer) source {
	s := source{
		content:  cancellable{ctx: ctx, file: file},
		size:     info.Size(),
		measured: info.Size() > maxPageSize,
	}
	limit := int64(maxBuffered)
	if s.measured {
		limit = headSize
	}
	buffer.Reset()
	buffer.Grow(maxPageSize) // A setting in /proc/sys has to be taken in one read.
	// An error comes again when the caller reads the part that has it.
	n, err := buffer.ReadFrom(io.LimitReader(nonBlocking{file}, limit))
	if err == nil && n < limit {
		// The whole file is in the buffer.
		s.content = bytes.NewReader(buffer.Bytes())
		s.size = n
		s.measured = true
	}
	s.head = buffer.Bytes()[:min(n, headSize)]
	s.encoding = utf16Of(s.head)
	return s
}

// utf16Of returns the kind of UTF-16 that head begins a text in, or Unmarked.
// Binary data may happen to begin with a byte-order mark, but is not valid after it.
func utf16Of(head []byte) textfile.Encoding {
	encoding := textfile.EncodingOf(head)
	if !encoding.IsUTF16() {
		return textfile.Unmarked
	}
	head = encoding.TrimPartialEnd(head)
	text := textfile.Decode(head)
	if textfile.IsBinary(text) || !bytes.Equal(encoding.Encode(text), head) {
		return textfile.Unmarked
	}
	return encoding
}

// textStart returns the offset of the first line, which comes after any byte-order mark.
func (s source) textStart() int64 {
	mark := textfile.EncodingOf(s.head)
	if mark.IsUTF16() && !s.encoding.IsUTF16() {
		return 0 // The file is binary, and only happens to begin like a mark.
	}
	return int64(len(mark))
}

// from reads from offset to the file's real end.
func (s source) from(offset int64) io.Reader {
	return io.NewSectionReader(s.content, offset, math.MaxInt64-offset)
}

// measure finds the size of a file that does not state it.
func (s *source) measure() error {
	if s.measured {
		return nil
	}
	size, err := io.Copy(io.Discard, io.LimitReader(s.from(0), maxMeasured))
	if err != nil {
		return err
	}
	if size == maxMeasured {
		return errdefs.New(api.CodeLimitExceeded,
			"the file states no size, and does not end within %d MiB", maxMeasured>>20).
			WithHint("Give an offset from its start.")
	}
	s.size = size
	s.measured = true
	return nil
}

// pieces splits the file from offset into lines, with their ends. A line that is
// longer than buffer comes in several pieces.
func (s source) pieces(offset int64, buffer []byte) *bufio.Scanner {
	scanner := bufio.NewScanner(s.from(offset))
	scanner.Buffer(buffer, len(buffer))
	scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if end := s.encoding.LineEnd(data); end >= 0 {
			return end, data[:end], nil
		}
		if len(data) == len(buffer) || (atEOF && len(data) > 0) {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return scanner
}

// endsLine reports whether a piece is the last of its line.
func (s source) endsLine(piece []byte) bool {
	if !s.encoding.IsUTF16() {
		return bytes.HasSuffix(piece, []byte("\n"))
	}
	return len(piece)%2 == 0 && s.encoding.LineEnd(piece[len(piece)-2:]) >= 0
}

// cancellable stops the reading of a long file when its call ends.
type cancellable struct {
	ctx  context.Context
	file *os.File
}

func (c cancellable) ReadAt(p []byte, offset int64) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.file.ReadAt(p, offset)
}

// nonBlocking ends a file such as /proc/kmsg where os.File would wait for more.
type nonBlocking struct{ file *os.File }

func (b nonBlocking) Read(p []byte) (int, error) {
	raw, err := b.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var n int
	var readErr error
	err = raw.Read(func(fd uintptr) bool {
		n, readErr = syscall.Read(int(fd), p)
		return true
	})
	switch {
	case err != nil:
		return 0, err
	case errors.Is(readErr, syscall.EINTR):
		return 0, nil
	case errors.Is(readErr, syscall.EAGAIN), n == 0:
		return 0, io.EOF
	}
	return max(n, 0), readErr
}
