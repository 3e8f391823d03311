// Package disk manages copy-on-write root disks. A disk is a raw file, or a
// chain of qcow2 overlays that ends in one. All the layers of a disk lie in one
// folder and name each other by bare file name, so hard-linking them into
// another folder clones the disk.
//
// Each snapshot adds a layer. PlanMerge says when some should become one, and Merge writes that.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// maxChain is the length at which a chain is taken for a loop.
const maxChain = 512

// NewRawName returns an unused name for a raw layer.
func NewRawName() string { return vm.NewID() + ".raw" }

// NewOverlayName returns an unused name for a qcow2 layer.
func NewOverlayName() string { return vm.NewID() + ".qcow2" }

// IsOverlay tells a layer's format from the name that Mirage gave it. Content
// is never probed, since a guest controls the first bytes of a raw disk.
func IsOverlay(name string) bool { return strings.HasSuffix(name, ".qcow2") }

// formatOf returns QEMU's name for the format of a layer.
func formatOf(name string) string {
	if IsOverlay(name) {
		return "qcow2"
	}
	return "raw"
}

// Chain returns the names of top and of every layer below it, top first.
func Chain(dir, top string) ([]string, error) {
	var chain []string
	for name := top; name != ""; {
		if len(chain) == maxChain {
			return nil, errdefs.New(api.CodeCorrupt, "the disk in %s has more than %d layers", dir, maxChain)
		}
		chain = append(chain, name)
		_, backing, err := inspect(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		name = backing
	}
	return chain, nil
}

// Size returns the size of the disk as a guest sees it.
func Size(path string) (int64, error) {
	size, _, err := inspect(path)
	return size, err
}

// inspect returns the size of a layer, and the name of the layer below it, if any.
func inspect(path string) (size int64, backing string, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, "", errdefs.New(api.CodeCorrupt, "a disk layer is missing: %w", err)
	}
	if err != nil {
		return 0, "", err
	}
	defer file.Close()
	if !IsOverlay(path) {
		info, err := file.Stat()
		if err != nil {
			return 0, "", err
		}
		return info.Size(), "", nil
	}
	size, backing, err = readOverlay(file)
	if err != nil {
		return 0, "", errdefs.New(api.CodeCorrupt, "disk layer %s: %w", path, err)
	}
	return size, backing, nil
}

// WriteBlank makes a raw disk of zeros, which takes no space.
func WriteBlank(path string, size int64) error {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return os.Truncate(path, size)
}
