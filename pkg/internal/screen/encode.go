package screen

import (
	"bytes"
	"encoding/binary"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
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
		numbers := out.Pix[y*out.Stride:][:out.Stride]
		if !known.translate(numbers, picture.Pix[y*picture.Stride:]) {
			return picture
		}
	}
	// With 16 colours or fewer the encoder packs pixels, at three times the cost. So a
	// short palette is padded.
	out.Palette = known.colours
	for len(out.Palette) <= 16 {
		out.Palette = append(out.Palette, color.Black)
	}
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
	// hashFactor is 2^32 divided by the golden ratio, which spreads similar colours apart.
	hashFactor = 0x9e3779b1
)

// translate gives each pixel its number, and reports false when there are too many.
func (p *palette) translate(numbers, row []byte) bool {
	for x := range numbers {
		pixel := binary.LittleEndian.Uint32(row[4*x:4*x+4]) | opaque
		slot := (pixel * hashFactor) >> (32 - slotBits)
		for p.pixels[slot] != pixel {
			switch {
			case p.pixels[slot] != 0: // another colour has the slot
				slot = (slot + 1) % (1 << slotBits)
			case len(p.colours) == maxColours:
				return false
			default:
				p.pixels[slot] = pixel
				p.numbers[slot] = uint8(len(p.colours))
				colour := color.RGBA{R: row[4*x], G: row[4*x+1], B: row[4*x+2], A: 0xff}
				p.colours = append(p.colours, colour)
			}
		}
		numbers[x] = p.numbers[slot]
	}
	return true
}
