package oci

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// OpenMachine opens the file of an exported VM. Unlike OpenArchive it writes
// nothing, and reads little.
func OpenMachine(ctx context.Context, file string) (*Image, error) {
	image, err := OpenArchive(ctx, file, "", Selector{})
	if err != nil {
		return nil, err
	}
	if !image.IsMachine() {
		_ = image.Close()
		return nil, errdefs.New(api.CodeInvalidArgument, "%s is not an exported VM", image.name).
			WithHint("For a container image or a root tar, " +
				"use `mirage image import FILE NAME` (image_import).")
	}
	return image, nil
}

// IsMachine reports whether the image is a whole VM, and not a container image.
func (image *Image) IsMachine() bool { return image.machine != nil || image.tart != nil }

// MachineConfig returns the configuration of an image that IsMachine.
func (image *Image) MachineConfig() (vm.Config, error) {
	if image.tart != nil {
		return image.tart.bundle.Config, nil
	}
	bundle, err := image.machine.bundle()
	return bundle.Config, err
}

func (image *Image) checkMachine(wanted api.Arch) error {
	m := image.machine
	if m.Format > machineFormat {
		return errdefs.New(api.CodeUnsupported,
			"%s has format %d, and this Mirage reads up to %d", image.name, m.Format, machineFormat).
			WithHint("A newer Mirage wrote it. Upgrade Mirage.")
	}
	if !isRunnableArch(m.Arch, wanted) {
		return image.errWrongPlatform(string(m.OS)+"/"+string(m.Arch), wanted)
	}
	if len(image.layers) > maxChunks {
		return errdefs.New(api.CodeLimitExceeded, "%s has more than %d chunks", image.name, maxChunks)
	}
	for _, l := range image.layers {
		expected := l.MediaType == diskChunkType || (l.MediaType == nvramChunkType && m.NVRAMSize != 0)
		if !expected {
			return errDamaged("%s has a part of the unexpected type %.100q", image.name, l.MediaType)
		}
	}
	_, err := m.bundle()
	return err
}

// unpackMachine writes raw files under names of its own choosing. Whatever the
// disk's first bytes look like, nothing will read them as a header.
func (image *Image) unpackMachine(ctx context.Context, dir string) (bundle vm.Bundle, err error) {
	bundle, err = image.machine.bundle()
	if err != nil {
		return bundle, err
	}
	files := machineFiles{}
	defer func() {
		err = errors.Join(err, files.syncAndClose())
		if err != nil {
			files.remove()
		}
	}()
	bundle.Files.Disk = disk.NewRawName()
	err = files.create(diskChunkType, filepath.Join(dir, bundle.Files.Disk), image.machine.DiskSize)
	if err != nil {
		return bundle, err
	}
	if size := image.machine.NVRAMSize; size > 0 {
		bundle.Files.NVRAM = vm.NewID() + ".nvram"
		err := files.create(nvramChunkType, filepath.Join(dir, bundle.Files.NVRAM), size)
		if err != nil {
			return bundle, err
		}
	}
	return bundle, image.blobs.readLayers(ctx, image, func(l layer, content io.Reader) error {
		// checkMachine has made sure that there is a file for each layer's type.
		return expand(ctx, verify(content, l.Digest), files[l.MediaType].fill)
	})
}

// machineFiles are the files that are being unpacked, by the media type of their chunks.
type machineFiles map[types.MediaType]*chunkedFile

func (files machineFiles) create(kind types.MediaType, path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	files[kind] = &chunkedFile{File: file, size: size}
	return file.Truncate(size)
}

func (files machineFiles) syncAndClose() (err error) {
	for _, file := range files {
		err = errors.Join(err, file.Sync(), file.Close())
	}
	return err
}

func (files machineFiles) remove() {
	for _, file := range files {
		_ = os.Remove(file.Name())
	}
}
