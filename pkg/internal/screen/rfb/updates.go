package rfb

import (
	"encoding/binary"
	"image"
	"math/bits"
	"slices"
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
			drew := canvas.update(in)
			if in.err == nil {
				c.publish(&canvas, drew)
			}
		case bell:
		case cutText:
			in.skip(3) // padding
			length := in.number(4)
			in.skip(length)
		default:
			in.refuse("a message of type %d", kind)
		}
	}
	return in.err
}

// publish hands an update to fetch: a copy of the canvas if that is whole, and otherwise nil.
func (c *client) publish(canvas *canvas, drew bool) {
	c.size.Store(new(canvas.Rect.Max))
	c.painted.Store(canvas.unpainted <= 0)
	var frame *image.RGBA
	if drew && canvas.unpainted <= 0 {
		frame = &image.RGBA{Pix: slices.Clone(canvas.Pix), Stride: canvas.Stride, Rect: canvas.Rect}
	}
	c.dropUnreadUpdate()
	c.updates <- frame
}

// canvas is the client's copy of the screen.
type canvas struct {
	*image.RGBA
	// unpainted counts down the pixels still to come since the size changed.
	unpainted int
}

func (c *canvas) resize(size image.Point) {
	c.RGBA = image.NewRGBA(image.Rectangle{Max: size})
	c.unpainted = size.X * size.Y
}

// update applies one update, and reports whether it had any pixels.
func (c *canvas) update(in *reader) (drew bool) {
	in.skip(1) // padding
	for count := in.number(2); count > 0 && in.err == nil; count-- {
		corner := in.point()
		size := in.point()
		switch encoding := int32(in.number(4)); encoding {
		case encodingRaw:
			c.draw(in, image.Rectangle{Min: corner, Max: corner.Add(size)})
			drew = true
		case encodingDesktopSize:
			in.checkSize(size)
			if in.err == nil && size != c.Rect.Max {
				c.resize(size)
			}
		case encodingCursor:
			pixels := 4 * size.X * size.Y
			mask := (size.X + 7) / 8 * size.Y
			in.skip(pixels + mask)
		case encodingLastRect:
			return drew
		default:
			in.refuse("the encoding %d", encoding)
		}
	}
	return drew
}

// draw reads the pixels of an area. It skips those outside the canvas, which QEMU sends
// because it pads a width to a multiple of 16.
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
