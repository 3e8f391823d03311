package rfb

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"image"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// reader keeps its first error, after which it reads only zeros.
type reader struct {
	*bufio.Reader
	err error
}

func (r *reader) fill(buffer []byte) {
	if r.err != nil {
		return
	}
	if _, err := io.ReadFull(r.Reader, buffer); err != nil {
		clear(buffer)
		r.err = connectionLost(err)
	}
}

func (r *reader) bytes(n int) []byte {
	buffer := make([]byte, n)
	r.fill(buffer)
	return buffer
}

// number reads a big-endian number of width bytes.
func (r *reader) number(width int) int {
	var word [4]byte
	r.fill(word[4-width:])
	return int(binary.BigEndian.Uint32(word[:]))
}

func (r *reader) point() image.Point { return image.Pt(r.number(2), r.number(2)) }

func (r *reader) skip(n int) {
	if r.err != nil {
		return
	}
	if _, err := r.Discard(n); err != nil {
		r.err = connectionLost(err)
	}
}

func (r *reader) checkSize(size image.Point) {
	if pixels := size.X * size.Y; pixels == 0 || pixels > screen.MaxPixels {
		r.refuse("a screen of %dx%d", size.X, size.Y)
	}
}

func (r *reader) refuse(format string, args ...any) {
	r.fail(errdefs.New(api.CodeUnsupported,
		"the screen's server sent %s, which Mirage cannot use", fmt.Sprintf(format, args...)))
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}
