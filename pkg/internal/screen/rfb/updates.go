package rfb

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"image"
	"io"
	"math/bits"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// The messages that a server sends.
const (
	framebufferUpdate = 0
	bell              = 2
	cutText           = 3
)

const (
	encodingRaw         = 0
	encodingDesktopSize = -223
	encodingLastRect    = -224
	encodingCursor      = -239
)

// listen reads the server's messages until the connection ends.
func (c *client) listen(in *reader) error {
	var canvas canvas
	canvas.resize(*c.size.Load())
	for in.err == nil {
		switch kind := in.number(1); kind {
		case framebufferUpdate:
			if drew := canvas.update(in); in.err == nil {
				c.publish(&canvas, drew)
			}
		case bell:
		case cutText:
			in.skip(3)
			in.skip(in.number(4))
		default:
			in.refuse("a message of type %d", kind)
		}
	}
	return in.err
}

func (c *client) publish(canvas *canvas, drew bool) {
	c.size.Store(new(canvas.Rect.Max))
	c.painted.Store(canvas.unpainted <= 0)
	var frame *image.RGBA
	if drew && canvas.unpainted <= 0 {
		frame = &image.RGBA{Pix: slices.Clone(canvas.Pix), Stride: canvas.Stride, Rect: canvas.Rect}
	}
	select {
	case <-c.updates:
	default:
	}
	c.updates <- frame
}

// canvas is the client's copy of the screen.
type canvas struct {
	*image.RGBA
	// unpainted counts down the pixels still to come since the size changed.
	unpainted int
}

func (c *canvas) resize(size image.Point) {
	c.RGBA, c.unpainted = image.NewRGBA(image.Rectangle{Max: size}), size.X*size.Y
}

// update applies one update, and reports whether it had any pixels.
func (c *canvas) update(in *reader) (drew bool) {
	in.skip(1)
	for count := in.number(2); count > 0 && in.err == nil; count-- {
		corner, size := in.point(), in.point()
		switch encoding := int32(in.number(4)); encoding {
		case encodingRaw:
			c.draw(in, image.Rectangle{corner, corner.Add(size)})
			drew = true
		case encodingDesktopSize:
			if in.checkSize(size); in.err == nil && size != c.Rect.Max {
				c.resize(size)
			}
		case encodingCursor:
			in.skip((4*size.X + (size.X+7)/8) * size.Y)
		case encodingLastRect:
			return drew
		default:
			in.refuse("the encoding %d", encoding)
		}
	}
	return drew
}

// draw keeps what falls on the canvas. QEMU pads a width to a multiple of 16.
func (c *canvas) draw(in *reader, area image.Rectangle) {
	visible := area.Intersect(c.Rect)
	for y := visible.Min.Y; y < visible.Max.Y && in.err == nil; y++ {
		row := c.Pix[c.PixOffset(visible.Min.X, y):][:4*visible.Dx()]
		in.fill(row)
		in.skip(4 * (area.Dx() - visible.Dx()))
		for ; len(row) >= 4; row = row[4:] {
			blueGreenRed := binary.LittleEndian.Uint32(row)
			binary.LittleEndian.PutUint32(row, bits.ReverseBytes32(blueGreenRed<<8|0xff))
		}
	}
	in.skip(4 * area.Dx() * (area.Dy() - visible.Dy()))
	c.unpainted -= visible.Dx() * visible.Dy()
}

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
		r.err = lost(err)
	}
}

func (r *reader) bytes(n int) []byte {
	buffer := make([]byte, n)
	r.fill(buffer)
	return buffer
}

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
		r.err = lost(err)
	}
}

func (r *reader) checkSize(size image.Point) {
	if pixels := size.X * size.Y; pixels == 0 || pixels > screen.MaxPixels {
		r.refuse("a screen of %dx%d", size.X, size.Y)
	}
}

func (r *reader) refuse(format string, args ...any) {
	r.fail(errdefs.New(api.CodeUnsupported, "the screen's server sent %s, which Mirage cannot use", fmt.Sprintf(format, args...)))
}

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}
