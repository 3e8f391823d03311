// Package decompress reads xz, gzip, zstd and bzip2 streams, telling them apart
// by their first bytes.
package decompress

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"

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
	// maxWindow is the most history that a zstd stream may ask to have kept. It is
	// what `zstd --long` uses.
	maxWindow = 128 << 20
)

// Compressed reports whether data starts like a stream that this package reads.
func Compressed(data []byte) bool {
	return starts(data, xzMagic) || starts(data, gzipMagic) || isZstd(data) || isBzip2(data)
}

// isZstd also knows the skippable frame with which pzstd and others begin.
func isZstd(data []byte) bool {
	return starts(data, zstdMagic) || len(data) > 0 && data[0]&0xF0 == 0x50 && starts(data[1:], "\x2a\x4d\x18")
}

// isBzip2 asks for the first block's magic too, since "BZh" could be any text.
func isBzip2(data []byte) bool {
	return starts(data, "BZh") && len(data) > 4 && starts(data[4:], "1AY&SY")
}

func starts(data []byte, magic string) bool { return bytes.HasPrefix(data, []byte(magic)) }

// Stream returns the content of a large stream, or the stream itself if it is
// not compressed.
//
// For xz it runs the host's program when there is one. The Go decoder needs only a
// quarter more processor time, but it has one core where xz spreads the blocks over
// all. Debian's kernel package, which is most of a first run, then takes about
// twice as long on a host with two cores.
func Stream(ctx context.Context, r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 256<<10)
	head, _ := buffered.Peek(HeadSize)
	if starts(head, xzMagic) {
		if program, err := exec.LookPath("xz"); err == nil {
			return startXZ(ctx, program, buffered)
		}
	}
	return open(head, buffered)
}

// Bytes returns the content of a small stream, refusing more than limit bytes.
func Bytes(data []byte, limit int64) ([]byte, error) {
	r, err := open(data, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content := bytes.NewBuffer(make([]byte, 0, min(6*int64(len(data)), limit)))
	switch size, err := content.ReadFrom(io.LimitReader(r, limit+1)); {
	case err != nil:
		return nil, errdefs.New(api.CodeCorrupt, "cannot decompress: %w", err)
	case size > limit:
		return nil, errdefs.New(api.CodeLimitExceeded, "it decompresses to more than %d bytes", limit)
	}
	return content.Bytes(), nil
}

func open(head []byte, r io.Reader) (content io.ReadCloser, err error) {
	switch {
	case starts(head, xzMagic):
		r, err = xz.NewReader(r, 0)
	case starts(head, gzipMagic):
		r, err = gzip.NewReader(r)
	case isBzip2(head):
		r = bzip2.NewReader(r)
	case isZstd(head):
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxWindow))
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

// xzProcess reads what a running xz prints.
type xzProcess struct {
	ctx    context.Context
	cmd    *exec.Cmd
	stdout io.Reader
	stderr strings.Builder
	// end is what Read returns once the process is gone.
	end error
}

func startXZ(ctx context.Context, program string, r io.Reader) (io.ReadCloser, error) {
	// Without the limit, a stream's header could claim a dictionary of 4 GiB.
	cmd := exec.CommandContext(ctx, program, "--decompress", "--stdout", "--threads=0", "--memlimit-decompress=1GiB")
	p := &xzProcess{ctx: ctx, cmd: cmd}
	p.cmd.Env = []string{"LC_ALL=C"} // no XZ_OPT
	p.cmd.Stdin, p.cmd.Stderr = r, &p.stderr
	var err error
	if p.stdout, err = p.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start xz: %w", err)
	}
	return p, nil
}

func (p *xzProcess) Read(buf []byte) (int, error) {
	if p.end != nil {
		return 0, p.end
	}
	n, err := p.stdout.Read(buf)
	if err != nil {
		p.end = p.wait(err)
	}
	return n, p.end
}

func (p *xzProcess) wait(readErr error) error {
	switch err := p.cmd.Wait(); {
	case p.ctx.Err() != nil:
		return context.Cause(p.ctx)
	case err != nil:
		return errdefs.New(api.CodeCorrupt, "cannot decompress: %s (%w)", strings.TrimSpace(p.stderr.String()), err)
	}
	return readErr
}

func (p *xzProcess) Close() error {
	if p.end == nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
		p.end = io.ErrClosedPipe
	}
	return nil
}
