package ram

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Saved is a saved RAM whose files are in Dir.
type Saved struct {
	Dir   string
	Pages vm.Pages
}

// ImageBytes returns how much of the image is not zero.
func (s Saved) ImageBytes() int64 { return int64(s.Pages.Image.Count) * PageSize }

// LayerBytes returns the size of all the layers, which bounds what Patches yields.
func (s Saved) LayerBytes() (total int64) {
	for _, layer := range s.Pages.Layers {
		total += layer.Size
	}
	return total
}

// Patches passes apply the pages that turn the image into the saved RAM, each once. It checks them
// all. page is valid only during the call.
func (s Saved) Patches(apply func(offset int64, page []byte) error) error {
	isApplied := make([]bool, pagesIn(s.Pages.Image.Size))
	for _, layer := range slices.Backward(s.Pages.Layers) {
		if err := s.applyLayer(layer, isApplied, apply); err != nil {
			return err
		}
	}
	return nil
}

// applyLayer passes over the pages that a newer layer has replaced.
func (s Saved) applyLayer(layer vm.PageFile, isApplied []bool, apply func(int64, []byte) error) error {
	data, _, err := openSized(s.Dir, layer.Data, layer.Size)
	if err != nil {
		return err
	}
	defer data.Close()
	page := make([]byte, PageSize)
	return readIndex(s.Dir, layer, len(isApplied), func(e entry) error {
		if isApplied[e.page] {
			return nil
		}
		isApplied[e.page] = true
		if err := readPage(data, e, page); err != nil {
			breakSeal(data)
			return err
		}
		return apply(int64(e.page)*PageSize, page)
	})
}

// Flatten writes the whole RAM to the empty file out, as one image.
func (s Saved) Flatten(ctx context.Context, out *os.File) error {
	image, err := os.Open(filepath.Join(s.Dir, s.Pages.Image.Data))
	if err != nil {
		return err
	}
	defer image.Close()
	if err := hostfs.CopyContent(ctx, out, image); err != nil {
		return err
	}
	return s.Patches(func(offset int64, page []byte) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		_, err := out.WriteAt(page, offset)
		return err
	})
}
