package oci

import "github.com/mirage/mirage/pkg/internal/vm"

// These bound what is kept with an image, whose record each run reads.
const (
	maxHistorySize   = 256 << 10
	maxMediaTypeSize = 255
)

// Layering returns the layers and the history of a container image. It returns nil for a
// machine, for a root tar, and for an image whose configuration does not list each layer.
func (image *Image) Layering() *vm.Layering {
	if image.container == nil || len(image.container.RootFS.DiffIDs) != len(image.layers) {
		return nil
	}
	layering := &vm.Layering{Choice: image.choice}
	for i, l := range image.layers {
		described := vm.Layer{DiffID: image.container.RootFS.DiffIDs[i].String()}
		if l.Digest.Hex != "" {
			described.MediaType = string(l.MediaType[:min(len(l.MediaType), maxMediaTypeSize)])
			described.Digest = l.Digest.String()
			described.Size = l.Size
		}
		layering.Layers = append(layering.Layers, described)
	}
	for _, step := range image.container.History {
		layering.History = append(layering.History, vm.HistoryEntry{
			Created:    step.Created.Time,
			CreatedBy:  step.CreatedBy,
			Author:     step.Author,
			Comment:    step.Comment,
			EmptyLayer: step.EmptyLayer,
		})
	}
	if encodedSize(layering.History) > maxHistorySize {
		layering.History = nil
	}
	return layering
}
