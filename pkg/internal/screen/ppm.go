package screen

import (
	"bufio"
	"fmt"
	"image"
	"io"

	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// MaxPixels bounds the memory that a guest can claim by its choice of mode.
const MaxPixels = 7680 * 4320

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
	frame, row := image.NewRGBA(image.Rect(0, 0, int(width), int(height))), make([]byte, 3*int(width))
	for y := range int(height) {
		if _, err := io.ReadFull(in, row); err != nil {
			return nil, fmt.Errorf("read the screen: %w", err)
		}
		for from, to := row, frame.Pix[y*frame.Stride:]; len(from) >= 3 && len(to) >= 4; from, to = from[3:], to[4:] {
			to[0], to[1], to[2], to[3] = from[0], from[1], from[2], 0xff
		}
	}
	return frame, nil
}
