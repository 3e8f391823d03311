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
	applied := newPageSet(s.pages())
	for _, layer := range slices.Backward(s.Pages.Layers) {
		if err := s.applyLayer(layer, applied, apply); err != nil {
			return err
		}
	}
	return nil
}

func (s Saved) pages() int { return pagesIn(s.Pages.Image.Size) }

// applyLayer passes over the pages that a newer layer has replaced.
func (s Saved) applyLayer(layer vm.PageFile, applied pageSet, apply func(int64, []byte) error) error {
	data, _, err := openSized(s.Dir, layer.Data, layer.Size)
	if err != nil {
		return err
	}
	defer data.Close()
	page := make([]byte, PageSize)
	err = readIndex(s.Dir, layer, s.pages(), func(e entry) error {
		if !applied.add(e.page) {
			return nil
		}
		if err := readPage(data, e, page); err != nil {
			return err
		}
		return apply(int64(e.page)*PageSize, page)
	})
	if isWrongContent(err) {
		breakSeal(data)
	}
	return err
}

// CheckFlat compares a sample of the pages of a flat image with those that Flatten would write.
func (s Saved) CheckFlat(path string) error {
	flat, _, err := openSized(filepath.Dir(path), filepath.Base(path), s.Pages.Image.Size)
	if err != nil {
		return err
	}
	defer flat.Close()
	seen := newPageSet(s.pages())
	page := make([]byte, PageSize)
	stack := s.Pages.Stack()
	for place, file := range slices.Backward(stack) {
		sample := newSampler(file.Count, sampleOfFile(place, len(stack)))
		err := readIndex(s.Dir, file, s.pages(), func(e entry) error {
			if !seen.add(e.page) || !sample.takesNext() {
				return nil
			}
			e.slot = e.page
			return readPage(flat, e, page)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// pageSet has a bit for each page. A supervisor keeps the heap that its start has used, so this is small.
type pageSet []byte

func newPageSet(pages int) pageSet { return make(pageSet, (pages+7)/8) }

// add reports whether the page is new to the set.
func (s pageSet) add(page uint32) bool {
	bit := byte(1) << (page % 8)
	isNew := s[page/8]&bit == 0
	s[page/8] |= bit
	return isNew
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
