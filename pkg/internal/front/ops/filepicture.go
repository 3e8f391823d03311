package ops

import (
	"bytes"
	"image"
	"image/draw"
	_ "image/gif" // Package screen brings the PNG and JPEG decoders.

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// The limits of a file that is shown as a picture.
const (
	maxPictureFile   = 32 << 20
	maxPicturePixels = 25_000_000
	// pictureFileBudget is the largest picture that every MCP client takes.
	pictureFileBudget = 700_000
)

func mayBePicture(start wire.FileContent) bool {
	for _, magic := range []string{"\x89PNG", "\xff\xd8\xff", "GIF8"} {
		if bytes.HasPrefix(start.Data, []byte(magic)) {
			return start.Size <= maxPictureFile
		}
	}
	return false
}

// fitPicture returns a picture that models accept, or nil. It decodes even a
// small one, because one refused image can break every later turn of a chat.
func fitPicture(file []byte) *api.Picture {
	config, format, err := image.DecodeConfig(bytes.NewReader(file))
	if err != nil || config.Width < 1 || config.Height < 1 || config.Width > maxPicturePixels/config.Height {
		return nil
	}
	decoded, _, err := image.Decode(bytes.NewReader(file))
	if err != nil || decoded.Bounds().Empty() {
		return nil
	}
	isSmall := len(file) <= pictureFileBudget && max(config.Width, config.Height) <= screen.DefaultSize
	if isSmall && format != "gif" {
		return &api.Picture{MIME: "image/" + format, Data: file}
	}
	opaque := image.NewRGBA(image.Rectangle{Max: decoded.Bounds().Size()})
	draw.Draw(opaque, opaque.Rect, image.White, image.Point{}, draw.Src)
	draw.Draw(opaque, opaque.Rect, decoded, decoded.Bounds().Min, draw.Over)
	scaled, _, err := screen.View{}.Render(opaque)
	if err != nil {
		return nil
	}
	data, mime, err := screen.Encode(scaled, pictureFileBudget)
	if err != nil {
		return nil
	}
	return &api.Picture{MIME: mime, Data: data}
}
