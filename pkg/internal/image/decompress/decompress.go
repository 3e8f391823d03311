// Package decompress reads xz, gzip, zstd and bzip2 streams, telling them apart
// by their first bytes.
package decompress

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"io"
	"os/exec"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	xzMagic   = "\xfd7zXZ\x00"
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"

	// HeadSize is how much of a stream's start tells its format.
	HeadSize = 10
	// maxZstdWindow is the most history that a zstd stream may ask to have kept. It is
	// what `zstd --long` uses.
	maxZstdWindow = 128 << 20
)

// Compressed reports whether data starts like a stream that this package reads.
func Compressed(data []byte) bool {
	return hasPrefix(data, xzMagic) || hasPrefix(data, gzipMagic) || isZstd(data) || isBzip2(data)
}

// isZstd also knows the skippable frame with which pzstd and others begin.
func isZstd(data []byte) bool {
	isSkippable := len(data) > 0 && data[0]&0xF0 == 0x50 && hasPrefix(data[1:], "\x2a\x4d\x18")
	return hasPrefix(data, zstdMagic) || isSkippable
}

// isBzip2 asks for the first block's magic too, since "BZh" could be any text.
func isBzip2(data []byte) bool {
	return hasPrefix(data, "BZh") && len(data) > 4 && hasPrefix(data[4:], "1AY&SY")
}

func hasPrefix(data []byte, magic string) bool { return bytes.HasPrefix(data, []byte(magic)) }

// Stream returns the content of a large stream, or the stream itself if it is
// not compressed. For xz it runs the host's program, if there is one: see xzProcess.
func Stream(ctx context.Context, r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	head, _ := buffered.Peek(HeadSize) // A stream may be shorter than that.
	if hasPrefix(head, xzMagic) {
		if program, err := exec.LookPath("xz"); err == nil {
			return startXZ(ctx, program, buffered)
		}
	}
	return newDecoder(head, buffered)
}

// Bytes returns the content of a small stream, refusing more than limit bytes.
func Bytes(data []byte, limit int64) ([]byte, error) {
	r, err := newDecoder(data, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	const likelyRatio = 6
	content := bytes.NewBuffer(make([]byte, 0, min(likelyRatio*int64(len(data)), limit)))
	size, err := content.ReadFrom(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "cannot decompress: %w", err)
	}
	if size > limit {
		return nil, errdefs.New(api.CodeLimitExceeded, "it decompresses to more than %d bytes", limit)
	}
	return content.Bytes(), nil
}

// newDecoder picks a Go decoder by head, the first bytes that r will return.
func newDecoder(head []byte, r io.Reader) (content io.ReadCloser, err error) {
	switch {
	case hasPrefix(head, xzMagic):
		r, err = xz.NewReader(r, 0)
	case hasPrefix(head, gzipMagic):
		r, err = gzip.NewReader(r)
	case isBzip2(head):
		r = bzip2.NewReader(r)
	case isZstd(head):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	if err != nil {
		return nil, errdefs.New(api.CodeCorrupt, "cannot decompress: %w", err)
	}
	return io.NopCloser(r), nil
}
