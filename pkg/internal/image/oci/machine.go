package oci

import (
	"bytes"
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

// The media types of a machine. docs/images.md describes the format.
const (
	machineConfigType types.MediaType = "application/vnd.mirage.machine.config.v1+json"
	diskChunkType     types.MediaType = "application/vnd.mirage.machine.disk.v1+zstd"
	nvramChunkType    types.MediaType = "application/vnd.mirage.machine.nvram.v1+zstd"

	machineFormat = 1

	maxDisk   = 8 << 40
	maxNVRAM  = 256 << 20
	maxModel  = 64 << 10 // for the machine identifier too
	maxChunks = maxDisk/chunkSpan + 1
)

// machineConfig is all of a VM that travels besides its disks. It has no place
// for a path, a mount, a secret, a network rule or a device of the host, so a
// stranger's machine can bring none.
type machineConfig struct {
	Format   int        `json:"format"`
	OS       api.OS     `json:"os"`
	Arch     api.Arch   `json:"architecture"`
	Boot     vm.Boot    `json:"boot"`
	CPUs     int        `json:"cpus"`
	MemoryMB int        `json:"memory_mb"`
	DiskMB   int        `json:"disk_mb"`
	Display  string     `json:"display,omitempty"`
	Agent    bool       `json:"agent"`
	Init     string     `json:"init,omitempty"`
	Process  vm.Process `json:"process,omitzero"`
	// AgentPending is set for a system of Tart's or Lume's that Mirage has never started.
	AgentPending bool `json:"agent_pending,omitempty"`
	// MinCPUs and MinMemoryMB are the least that a macOS system boots with, if that is known.
	MinCPUs     int `json:"min_cpus,omitempty"`
	MinMemoryMB int `json:"min_memory_mb,omitempty"`
	// Model is a Mac's hardware model, without which its system does not boot.
	Model []byte `json:"model,omitempty"`
	// Machine is a Mac's machine identifier, without which its system shows Setup Assistant.
	Machine []byte `json:"machine_id,omitempty"`
	// DiskSize is less than DiskMB for a disk that grows at its next start.
	DiskSize  int64 `json:"disk_size"`
	NVRAMSize int64 `json:"nvram_size,omitempty"`
}

func machineConfigOf(bundle vm.Bundle) machineConfig {
	c, identity := bundle.Config, bundle.Identity.OfDisk()
	return machineConfig{
		Format: machineFormat, OS: c.OS, Arch: c.Arch, Boot: c.Boot, CPUs: c.CPUs, MemoryMB: c.MemoryMB, DiskMB: c.DiskMB,
		Display: c.Display.String(), Agent: c.Agent, Init: c.Init, Process: c.Process,
		AgentPending: c.AgentPending, MinCPUs: c.Mac.MinCPUs, MinMemoryMB: c.Mac.MinMemoryMB,
		Model: identity.Model, Machine: identity.Machine,
	}
}

// bundle checks every field and returns them as a bundle without files.
func (m *machineConfig) bundle() (vm.Bundle, error) {
	var (
		display    vm.Display
		displayErr error
	)
	if m.Display != "" {
		display, displayErr = vm.ParseDisplay(m.Display)
	}
	boots := m.Boot == vm.BootKernel && m.OS == api.Linux && m.Agent && m.NVRAMSize == 0 ||
		m.Boot == vm.BootEFI && (m.OS == api.Linux || m.OS == api.OtherOS) ||
		m.Boot == vm.BootMacOS && m.OS == api.MacOS && m.Arch == api.ARM64 && len(m.Model) > 0 && m.NVRAMSize > 0
	for _, field := range []struct {
		name  string
		valid bool
	}{
		{"format", m.Format >= 1},
		{"boot", boots},
		{"cpus", m.CPUs >= 0 && m.CPUs <= 1024},
		{"memory_mb", m.MemoryMB >= 0 && m.MemoryMB <= 4<<20},
		{"agent_pending", !m.AgentPending || !m.Agent && m.OS != api.OtherOS},
		{"min_cpus", m.MinCPUs >= 0 && m.MinCPUs <= 1024},
		{"min_memory_mb", m.MinMemoryMB >= 0 && m.MinMemoryMB <= 4<<20},
		{"disk_mb", m.DiskMB >= 0 && m.DiskMB <= maxDisk>>20},
		{"display", displayErr == nil},
		{"init", CheckInit(m.Init) == nil},
		{"model", len(m.Model) <= maxModel},
		{"machine_id", len(m.Machine) == 0 || m.Boot == vm.BootMacOS && isIdentifier(m.Machine)},
		{"disk_size", m.DiskSize > 0 && m.DiskSize <= maxDisk && m.DiskSize%512 == 0},
		{"nvram_size", m.NVRAMSize >= 0 && m.NVRAMSize <= maxNVRAM},
	} {
		if !field.valid {
			return vm.Bundle{}, damaged("the machine's %s is not valid", field.name)
		}
	}
	diskMB := max(m.DiskMB, int((m.DiskSize+1<<20-1)>>20))
	return vm.Bundle{
		Config: vm.Config{
			Hardware: vm.Hardware{OS: m.OS, Arch: m.Arch, Boot: m.Boot, CPUs: m.CPUs, MemoryMB: m.MemoryMB, DiskMB: diskMB, Display: display},
			Agent:    m.Agent, AgentPending: m.AgentPending, Init: m.Init, Process: m.Process,
			Mac: vm.Mac{MinCPUs: m.MinCPUs, MinMemoryMB: m.MinMemoryMB},
		},
		Identity: vm.Identity{Model: m.Model, Machine: m.Machine},
	}, nil
}

// isIdentifier reports whether data can be a machine identifier, which is a binary property list.
func isIdentifier(data []byte) bool {
	return len(data) <= maxModel && bytes.HasPrefix(data, []byte("bplist"))
}

// OpenMachine opens the file of an exported VM. Unlike OpenArchive it writes
// nothing, and reads little.
func OpenMachine(ctx context.Context, file string) (*Image, error) {
	image, err := OpenArchive(ctx, file, "", Choice{})
	if err == nil && !image.IsMachine() {
		_ = image.Close()
		return nil, errdefs.New(api.CodeInvalidArgument, "%s is not an exported VM", image.name).
			WithHint("For a container image or a root tar, use `mirage image import FILE NAME` (image_import).")
	}
	return image, err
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
		return errdefs.New(api.CodeUnsupported, "%s has format %d, and this Mirage reads up to %d", image.name, m.Format, machineFormat).
			WithHint("A newer Mirage wrote it. Upgrade Mirage.")
	}
	if !runs(m.Arch, wanted) {
		return image.wrongPlatform(string(m.OS)+"/"+string(m.Arch), wanted)
	}
	if len(image.layers) > maxChunks {
		return errdefs.New(api.CodeLimitExceeded, "%s has more than %d chunks", image.name, maxChunks)
	}
	for _, l := range image.layers {
		if l.MediaType != diskChunkType && (l.MediaType != nvramChunkType || m.NVRAMSize == 0) {
			return damaged("%s has a part of the unexpected type %.100q", image.name, l.MediaType)
		}
	}
	_, err := m.bundle()
	return err
}

// unpackMachine writes raw files under names of its own choosing. Whatever the
// disk's first bytes look like, nothing will read them as a header.
func (image *Image) unpackMachine(ctx context.Context, dir string) (bundle vm.Bundle, err error) {
	if bundle, err = image.machine.bundle(); err != nil {
		return bundle, err
	}
	files := map[types.MediaType]*chunkedFile{}
	defer func() {
		for _, file := range files {
			err = errors.Join(err, file.Sync(), file.Close())
		}
		for _, file := range files {
			if err != nil {
				_ = os.Remove(file.Name())
			}
		}
	}()
	create := func(kind types.MediaType, name string, size int64) error {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
		if err != nil {
			return err
		}
		files[kind] = &chunkedFile{File: file, size: size}
		return file.Truncate(size)
	}
	bundle.Files.Disk = disk.NewRawName()
	if err := create(diskChunkType, bundle.Files.Disk, image.machine.DiskSize); err != nil {
		return bundle, err
	}
	if size := image.machine.NVRAMSize; size > 0 {
		bundle.Files.NVRAM = vm.NewID() + ".nvram"
		if err := create(nvramChunkType, bundle.Files.NVRAM, size); err != nil {
			return bundle, err
		}
	}
	return bundle, image.blobs.each(ctx, image, func(l layer, content io.Reader) error {
		return expand(ctx, verify(content, l.Digest), func(chunk io.Reader) error { return files[l.MediaType].fill(chunk) })
	})
}
