package stagecopy

import (
	"bufio"
	"context"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// maxTransfer is the most that one system call copies, so that a cancellation is noticed.
const maxTransfer = 16 << 20

// receiveContent writes the next size bytes of a stream to a file, straight from its buffer.
func receiveContent(fd int, stream *bufio.Reader, size int64) error {
	for size > 0 {
		piece, err := stream.Peek(int(min(size, bufferSize)))
		if errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		written, err := unix.Write(fd, piece)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return err
		}
		_, _ = stream.Discard(written) // These bytes are buffered.
		size -= int64(written)
	}
	return nil
}

// copyContent copies the file in to the empty file out, and keeps its holes.
func copyContent(ctx context.Context, out, in int, stat *unix.Stat_t) error {
	if !hasHoles(stat) {
		return transfer(ctx, out, in, 0, stat.Size)
	}
	for end := int64(0); ; {
		start, err := unix.Seek(in, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) { // There is no more data.
			return unix.Ftruncate(out, stat.Size)
		}
		if err != nil {
			return err
		}
		end, err = unix.Seek(in, start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		if _, err := unix.Seek(out, start, io.SeekStart); err != nil {
			return err
		}
		if err := transfer(ctx, out, in, start, end); err != nil {
			return err
		}
	}
}

func hasHoles(stat *unix.Stat_t) bool { return stat.Blocks*512 < stat.Size }

// transfer copies a range of in to the current position of out, within the kernel.
func transfer(ctx context.Context, out, in int, offset, end int64) error {
	for offset < end {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		copied, err := unix.Sendfile(out, in, &offset, int(min(end-offset, maxTransfer)))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if err == nil && copied == 0 {
			return io.ErrUnexpectedEOF
		}
	}
	return nil
}
