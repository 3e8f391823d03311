// Package disk manages copy-on-write root disks. A disk is a raw file, or a
// chain of qcow2 overlays that ends in one. All the layers of a disk lie in one
// folder and name each other by bare file name, so hard-linking them into
// another folder clones the disk.
package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// LongChain is the depth at which a chain is worth shortening.
	LongChain = 16
	maxChain  = 512
)

// NewRawName returns an unused name for a raw layer.
func NewRawName() string { return vm.NewID() + ".raw" }

// NewOverlayName returns an unused name for a qcow2 layer.
func NewOverlayName() string { return vm.NewID() + ".qcow2" }

// IsOverlay tells a layer's format from the name that Mirage gave it. Content
// is never probed, since a guest controls the first bytes of a raw disk.
func IsOverlay(name string) bool { return strings.HasSuffix(name, ".qcow2") }

// Chain returns the names of top and of every layer below it, top first.
func Chain(dir, top string) ([]string, error) {
	var chain []string
	for name := top; name != ""; {
		if chain = append(chain, name); len(chain) > maxChain {
			return nil, errdefs.New(api.CodeCorrupt, "the disk in %s has more than %d layers", dir, maxChain)
		}
		var err error
		if _, name, err = inspect(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	return chain, nil
}

// Size returns the size of the disk as a guest sees it.
func Size(path string) (int64, error) {
	size, _, err := inspect(path)
	return size, err
}

func inspect(path string) (size int64, backing string, err error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, "", errdefs.New(api.CodeCorrupt, "a disk layer is missing: %w", err)
	} else if err != nil {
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
	if size, backing, err = readOverlay(file); err != nil {
		return 0, "", errdefs.New(api.CodeCorrupt, "disk layer %s: %w", path, err)
	}
	return size, backing, nil
}

// Squash fills the new, empty overlay top with everything that the layers
// between it and base hold, and makes it rest on base directly.
func Squash(ctx context.Context, dir, top, base string) error {
	format := "raw"
	if IsOverlay(base) {
		format = "qcow2"
	}
	cmd := exec.CommandContext(ctx, "qemu-img", "rebase", "-f", "qcow2", "-F", format, "-b", base, top)
	cmd.Dir = dir
	if output, err := cmd.CombinedOutput(); err != nil {
		return errdefs.New(api.CodeInternal, "qemu-img rebase: %w: %s", err, output)
	}
	return nil
}
