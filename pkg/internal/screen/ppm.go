package screen

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"image"
	"io"
	"math"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// MaxPixels bounds the memory that a guest can claim by its choice of mode.
const MaxPixels = 7680 * 4320

// opaque is the alpha of a pixel that is read as a little-endian word.
const opaque = 0xff << 24

// ReadPPM reads a frame in the binary PPM format, with a byte for each colour.
func ReadPPM(r io.Reader) (*image.RGBA, error) {
	frame, _, err := View{MaxSize: math.MaxUint16}.RenderPPM(r)
	return frame, err
}

// RenderPPM is Render of what ReadPPM would read. It works on each row as that
// arrives, so the whole frame is never held or waited for.
func (v View) RenderPPM(r io.Reader) (*image.RGBA, Origin, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	var width, height uint16
	if _, err := fmt.Fscanf(in, "P6\n%d %d\n255\n", &width, &height); err != nil {
		return nil, Origin{}, fmt.Errorf("read the screen's size: %w", err)
	}
	size := image.Pt(int(width), int(height))
	if pixels := size.X * size.Y; pixels == 0 || pixels > MaxPixels {
		return nil, Origin{}, errdefs.New(api.CodeLimitExceeded,
			"a screen of %dx%d cannot be shown", width, height)
	}
	// The spare byte lets the last pixel of a row be read as a word too.
	rows := ppmRows{in: in, packed: make([]byte, 3*size.X+1), pixels: make([]byte, 4*size.X)}
	picture, origin, err := v.render(size, rows.at)
	if rows.err != nil {
		return nil, Origin{}, fmt.Errorf("read the screen: %w", rows.err)
	}
	return picture, origin, err
}

// ppmRows reads a frame row by row. It keeps its first error, after which it repeats a row.
type ppmRows struct {
	in io.Reader
	// packed is the latest row with three bytes a pixel, and pixels the same with four.
	packed, pixels []byte
	// read counts the rows so far.
	read int
	err  error
}

// at is a rowSource.
func (p *ppmRows) at(y int) []byte {
	for p.read <= y && p.err == nil {
		_, p.err = io.ReadFull(p.in, p.packed[:len(p.packed)-1])
		unpackRow(p.pixels, p.packed)
		p.read++
	}
	return p.pixels
}

// unpackRow turns RGB pixels into RGBA, a word at a time.
func unpackRow(rgba, rgb []byte) {
	for len(rgb) >= 4 && len(rgba) >= 4 {
		binary.LittleEndian.PutUint32(rgba, binary.LittleEndian.Uint32(rgb)|opaque)
		rgb = rgb[3:]
		rgba = rgba[4:]
	}
}
