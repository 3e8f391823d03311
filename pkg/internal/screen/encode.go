package screen

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"slices"
)

// The media types of encoded pictures.
const (
	PNG  = "image/png"
	JPEG = "image/jpeg"
)

// Encode returns a picture as PNG, or as JPEG where only that fits the budget
// of bytes. A budget of 0 is no limit.
func Encode(picture *image.RGBA, budget int) (data []byte, mime string, err error) {
	var buffer bytes.Buffer
	encoder := png.Encoder{CompressionLevel: png.BestSpeed}
	if err := encoder.Encode(&buffer, withPalette(picture)); err != nil {
		return nil, "", err
	}
	mime = PNG
	for _, quality := range []int{85, 60, 30, 10, 1} {
		if budget == 0 || buffer.Len() <= budget {
			break
		}
		buffer.Reset()
		if err := jpeg.Encode(&buffer, picture, &jpeg.Options{Quality: quality}); err != nil {
			return nil, "", err
		}
		mime = JPEG
	}
	return buffer.Bytes(), mime, nil
}

// withPalette returns the picture with a palette if it has few enough colours,
// as consoles, firmware and installers do. PNG then takes a fifth of the time.
func withPalette(picture *image.RGBA) image.Image {
	out := image.NewPaletted(image.Rectangle{Max: picture.Rect.Size()}, nil)
	var known palette
	for y := range out.Rect.Dy() {
		if !known.translate(out.Pix[y*out.Stride:][:out.Stride], picture.Pix[y*picture.Stride:]) {
			return picture
		}
	}
	// With 16 colours or fewer the encoder packs pixels, at three times the cost.
	out.Palette = append(known.colours, slices.Repeat(color.Palette{color.Black}, max(0, 17-len(known.colours)))...)
	return out
}

// palette numbers colours in the order in which they appear. It is a hash table of
// its own because a map would take longer than the compression.
type palette struct {
	colours color.Palette
	// No opaque pixel is 0, so that marks a free slot.
	pixels  [1 << slotBits]uint32
	numbers [1 << slotBits]uint8
}

const (
	maxColours = 256
	slotBits   = 12
)

// translate gives each pixel its number, and reports false when there are too many.
func (p *palette) translate(numbers, row []byte) bool {
	for x := range numbers {
		pixel := binary.LittleEndian.Uint32(row[4*x:4*x+4]) | opaque
		slot := pixel * 0x9e3779b1 >> (32 - slotBits)
		for p.pixels[slot] != pixel {
			switch {
			case p.pixels[slot] != 0:
				slot = (slot + 1) % (1 << slotBits)
			case len(p.colours) == maxColours:
				return false
			default:
				p.pixels[slot], p.numbers[slot] = pixel, uint8(len(p.colours))
				p.colours = append(p.colours, color.RGBA{row[4*x], row[4*x+1], row[4*x+2], 0xff})
			}
		}
		numbers[x] = p.numbers[slot]
	}
	return true
}
