package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/tart"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The layers of a Tart image, and the annotations of a disk layer.
const (
	tartTypePrefix                 = "application/vnd.cirruslabs.tart."
	tartConfigType types.MediaType = tartTypePrefix + "config.v1"
	tartDiskType   types.MediaType = tartTypePrefix + "disk.v2"
	tartNVRAMType  types.MediaType = tartTypePrefix + "nvram.v1"

	tartSizeAnnotation   = "org.cirruslabs.tart.uncompressed-size"
	tartDigestAnnotation = "org.cirruslabs.tart.uncompressed-content-digest"

	lumeTypePrefix = "application/vnd.trycua."
)

// tartImage is a VM as Tart publishes it.
type tartImage struct {
	// bundle names no files.
	bundle   vm.Bundle
	nvram    layer
	chunks   []tartChunk
	diskSize int64
}

// tartChunk is a part of the disk. One that occurs several times, as a run of
// zeros does, is fetched and decoded once.
type tartChunk struct {
	layer
	// size and contentDigest are those of the decoded bytes.
	size          int64
	contentDigest v1.Hash
	offsets       []int64
}

func (image *Image) hasLayerOf(typePrefix string) bool {
	return slices.ContainsFunc(image.layers, func(l layer) bool {
		return strings.HasPrefix(string(l.MediaType), typePrefix)
	})
}

func errLumeImage(name string) error {
	return errdefs.New(api.CodeUnsupported, "%s is in Lume's own registry format", name).
		WithHint("Get it with `lume pull`, then use `mirage import ~/.lume/NAME` (vm_import).")
}

// configureTart refuses what Mirage cannot run before any of the disk is fetched.
func (image *Image) configureTart(ctx context.Context, wanted api.Arch) error {
	var configs, nvrams, disks []layer
	for _, l := range image.layers {
		switch l.MediaType {
		case tartConfigType:
			configs = append(configs, l)
		case tartNVRAMType:
			nvrams = append(nvrams, l)
		case tartDiskType:
			disks = append(disks, l)
		default:
			return errdefs.New(api.CodeUnsupported,
				"%s has a layer of the type %.100q", image.name, l.MediaType).
				WithHint("Mirage reads the disk.v2 layers that Tart writes today. " +
					"Have a current Tart push the image again.")
		}
	}
	if len(configs) != 1 || len(nvrams) != 1 || len(disks) == 0 {
		return errDamaged("%s does not have one config.json, one nvram.bin and a disk", image.name)
	}
	if configs[0].Size > tart.MaxConfigSize || nvrams[0].Size > tart.MaxNVRAMSize || len(disks) > maxChunks {
		return errdefs.New(api.CodeLimitExceeded,
			"%s may have a config.json of %s, an nvram.bin of %s and %d chunks",
			image.name, vm.FormatBytes(tart.MaxConfigSize), vm.FormatBytes(tart.MaxNVRAMSize), maxChunks)
	}

	found := &tartImage{nvram: nvrams[0]}
	if err := found.layOut(disks); err != nil {
		return fmt.Errorf("%s: %w", image.name, err)
	}
	configJSON, err := image.readLayer(ctx, configs[0])
	if err != nil {
		return err
	}
	found.bundle, err = tart.Describe(configJSON, found.diskSize)
	if err != nil {
		return fmt.Errorf("%s: %w", image.name, err)
	}
	image.tart = found
	return image.checkTartPlatform(wanted)
}

func (image *Image) checkTartPlatform(wanted api.Arch) error {
	config := image.tart.bundle.Config
	switch {
	case isRunnableArch(config.Arch, wanted):
		return nil
	case config.System().Boot == vm.BootMacOS:
		return errdefs.New(api.CodeUnsupported,
			"%s is macOS, which runs only on a Mac with Apple Silicon", image.name).
			WithHint("On this host, use a Linux image.")
	default:
		return image.errWrongPlatform("linux/"+string(config.Arch), wanted)
	}
}

// layOut places the chunks one behind the other.
func (t *tartImage) layOut(disks []layer) error {
	indexOf := map[v1.Hash]int{}
	for _, l := range disks {
		size, sizeErr := strconv.ParseInt(l.Annotations[tartSizeAnnotation], 10, 64)
		digest, digestErr := v1.NewHash(l.Annotations[tartDigestAnnotation])
		if sizeErr != nil || digestErr != nil || size <= 0 || size > tart.MaxDiskSize {
			return errDamaged("the chunk %s does not state its decoded size and digest", l.Digest)
		}
		index, seen := indexOf[l.Digest]
		if !seen {
			index = len(t.chunks)
			indexOf[l.Digest] = index
			t.chunks = append(t.chunks, tartChunk{layer: l, size: size, contentDigest: digest})
		}
		chunk := &t.chunks[index]
		if chunk.size != size || chunk.contentDigest != digest {
			return errDamaged("the chunk %s is listed with two different contents", l.Digest)
		}
		chunk.offsets = append(chunk.offsets, t.diskSize)
		t.diskSize += size
	}
	return nil
}

// readLayer reads a layer that is known to be small.
func (image *Image) readLayer(ctx context.Context, l layer) ([]byte, error) {
	content, err := image.blobs.openDocument(ctx, l.Descriptor)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(verify(io.LimitReader(content, l.Size), l.Digest))
}

func (image *Image) unpackTart(ctx context.Context, dir string) (vm.Bundle, error) {
	bundle := image.tart.bundle
	if tart.KeepsNVRAM(bundle) {
		bundle.Files.NVRAM = vm.NewID() + ".nvram"
	}
	bundle.Files.Disk = disk.NewRawName()
	nvramPath := filepath.Join(dir, bundle.Files.NVRAM)
	diskPath := filepath.Join(dir, bundle.Files.Disk)

	// The small file comes first, so that its failure costs no download.
	if bundle.Files.NVRAM != "" {
		if err := image.copyLayer(ctx, image.tart.nvram, nvramPath); err != nil {
			return vm.Bundle{}, err
		}
	}
	if err := image.assembleDisk(ctx, diskPath); err != nil {
		if bundle.Files.NVRAM != "" {
			_ = os.Remove(nvramPath)
		}
		return vm.Bundle{}, err
	}
	return bundle, nil
}

// copyLayer writes a layer to a new file, whole or not at all.
func (image *Image) copyLayer(ctx context.Context, l layer, path string) error {
	return image.blobs.consumeLayer(ctx, l, func(int64) {}, func(content io.Reader) error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
		if err != nil {
			return err
		}
		_, err = io.Copy(file, verify(io.LimitReader(content, l.Size), l.Digest))
		err = errors.Join(err, file.Close())
		if err != nil {
			_ = os.Remove(path)
		}
		return err
	})
}
