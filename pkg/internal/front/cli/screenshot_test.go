package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/screen"
)

func TestAJPEGIsSavedAsItCame(t *testing.T) {
	file := filepath.Join(t.TempDir(), "shot.jpg")
	picture := &api.Picture{MIME: screen.JPEG, Data: []byte("\xff\xd8")}
	err := new(app).savePicture(file, picture, api.PictureInfo{Scale: 1})
	if saved, _ := os.ReadFile(file); err != nil || string(saved) != "\xff\xd8" {
		t.Errorf("saved %q, %v", saved, err)
	}
}
