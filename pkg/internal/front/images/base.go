package images

import (
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// BuildBaseOf returns the base of an image that is built from this one: the image itself if it
// is a container image that was pulled or imported, and the base that it has if it was built.
// It returns nil for any other, such as one that was committed or made of a root tar.
func BuildBaseOf(image store.Frozen) *vm.BuildBase {
	if image.Build != nil {
		return image.Build.Base
	}
	// What an older Mirage pulled or imported has only a digest.
	hasLayers := image.Layering != nil || image.Digest != ""
	if !hasLayers || image.Config.Boot != vm.BootKernel {
		return nil
	}
	return &vm.BuildBase{
		Origin:   image.Origin,
		Pulled:   !filepath.IsAbs(image.Origin),
		Digest:   image.Digest,
		Disk:     image.Files.Disk,
		Layering: image.Layering,
	}
}

// HasRegistryCopy reports whether an image was pulled, under this name or another.
func HasRegistryCopy(image store.Frozen) bool {
	return image.Build == nil && image.Digest != "" && !filepath.IsAbs(image.Origin)
}
