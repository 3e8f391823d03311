package screen

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"image"
	"io"

	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// MaxPixels bounds the memory that a guest can claim by its choice of mode.
const MaxPixels = 7680 * 4320

// opaque is the alpha of a pixel that is read as a little-endian word.
const opaque = 0xff << 24

// ReadPPM reads a frame in the binary PPM format, with a byte for each colour.
func ReadPPM(r io.Reader) (*image.RGBA, error) {
	in := bufio.NewReaderSize(r, 64<<10)
	var width, height uint16
	if _, err := fmt.Fscanf(in, "P6\n%d %d\n255\n", &width, &height); err != nil {
		return nil, fmt.Errorf("read the screen's size: %w", err)
	}
	if pixels := int(width) * int(height); pixels == 0 || pixels > MaxPixels {
		return nil, errdefs.New(errdefs.LimitExceeded, "a screen of %dx%d cannot be shown", width, height)
	}
	// The spare byte lets the last pixel of a row be read as a word too.
	frame, row := image.NewRGBA(image.Rect(0, 0, int(width), int(height))), make([]byte, 3*int(width)+1)
	for y := range int(height) {
		if _, err := io.ReadFull(in, row[:len(row)-1]); err != nil {
			return nil, fmt.Errorf("read the screen: %w", err)
		}
		for from, to := row, frame.Pix[y*frame.Stride:]; len(from) >= 4 && len(to) >= 4; from, to = from[3:], to[4:] {
			binary.LittleEndian.PutUint32(to, binary.LittleEndian.Uint32(from)|opaque)
		}
	}
	return frame, nil
}
