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
	indexes := map[uint32]uint8{}
	var last uint32 // no opaque colour is 0
	var index uint8
	for y := range out.Rect.Dy() {
		from, to := picture.Pix[y*picture.Stride:], out.Pix[y*out.Stride:][:out.Stride]
		for x := range to {
			if pixel := binary.LittleEndian.Uint32(from[4*x:]); pixel != last {
				var known bool
				if index, known = indexes[pixel]; !known {
					if len(out.Palette) == 256 {
						return picture
					}
					index = uint8(len(out.Palette))
					indexes[pixel] = index
					out.Palette = append(out.Palette, color.RGBA{from[4*x], from[4*x+1], from[4*x+2], 0xff})
				}
				last = pixel
			}
			to[x] = index
		}
	}
	return out
}
