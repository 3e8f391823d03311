package machine

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Base is what a new VM is made from: a bundle whose files no longer change, and the folder
// that has them. It can be an image, a snapshot, a warm template or a copy of a VM.
type Base struct {
	// ID is that of the image, snapshot or VM. Templates made from it are deleted with it.
	ID     string
	Dir    string
	Bundle vm.Bundle
	// Image is set if it is an image.
	Image *store.Frozen
	// Kernel is set if the bundle boots Mirage's kernel, and has no boot files of its own.
	Kernel *store.Frozen
	// Stage is set if Dir is a private copy, which Close discards.
	Stage *store.Stage
	// IsTemplate says that it is a warm template.
	IsTemplate bool
	// Pause is how long a live VM stood still for this copy of it. It is 0 for any other base.
	Pause time.Duration
	// IsForOneVM says that no other VM will be made from its memory.
	IsForOneVM bool
}

// BaseOf returns an image, a snapshot or a template as a Base.
func BaseOf(frozen store.Frozen) Base {
	return Base{ID: frozen.ID, Dir: frozen.Dir, Bundle: frozen.Bundle}
}

// Close discards a private copy. VMs that were made from it are unharmed.
func (b Base) Close() {
	if b.Stage != nil {
		b.Stage.Discard()
	}
}

// Files returns the files that a VM made from it has, the kernel's included.
func (b Base) Files() vm.Files {
	files := b.Bundle.Files
	if b.Kernel != nil {
		files.Kernel = b.Kernel.Files.Kernel
		files.Initrd = b.Kernel.Files.Initrd
		files.Modules = b.Kernel.Files.Modules
	}
	return files
}

// CanFork reports whether a VM with config can carry on from the base's memory.
// Forks share a MAC address, so they cannot share a bridge.
func (b Base) CanFork(config vm.Config) bool {
	memory := b.Bundle.Memory
	if memory == nil || b.Bundle.Config.Hardware != config.Hardware {
		return false
	}
	// The memory fits only copies of the volumes that it had.
	if !slices.Equal(vm.CopiesOf(b.Bundle.Config.Volumes), config.Volumes) {
		return false
	}
	return config.Network.Mode != api.NetBridged && !memory.Network.Bridged
}

func (b Base) memoryForFork() *vm.Memory {
	if b.IsForOneVM {
		return b.Bundle.Memory.WithReuse(vm.NotReused)
	}
	return b.Bundle.Memory.WithReuse(vm.ReusedByForks)
}

// CannotForkNotice tells the user that a base has a memory which a new VM could not use.
const CannotForkNotice = "The source's memory fits only the same CPUs, memory, disk size, volumes and devices, " +
	"so this boots from its disk."

// WithoutMemory returns a base whose VMs boot from the disk.
func (b Base) WithoutMemory() Base {
	b.Bundle.Memory = nil
	return b
}

// checkHasCopies refuses a VM that is to get the copy of a volume which its source has lost
// since the call began.
func (b Base) checkHasCopies(config vm.Config) error {
	for _, volume := range config.Volumes {
		isOfVolume := func(disk vm.VolumeDisk) bool { return disk.ID == volume.ID }
		if volume.Copy && !slices.ContainsFunc(b.Bundle.VolumeDisks, isOfVolume) {
			return store.ReplacedError("the volume " + volume.Name)
		}
	}
	return nil
}

// Instantiate makes a VM from a base, and returns it with its claim. record has all but
// the files, the memory and the identity.
func (s *Service) Instantiate(ctx context.Context, base Base, record store.Record) (*store.VM, *os.File, error) {
	if record.Role == store.Helper {
		record.Config.Volumes = nil
		record.Config.Services = nil
	}
	if base.CanFork(record.Config) {
		record.Memory = base.memoryForFork()
		record.Identity = base.Bundle.Identity
	} else {
		base = base.WithoutMemory()
		record.Identity = base.Bundle.Identity.OfDisk()
	}
	if err := base.checkHasCopies(record.Config); err != nil {
		return nil, nil, err
	}
	record.VolumeDisks = base.Bundle.VolumeDisks
	record.KeepDisksOfVolumes(func(volume vm.Volume) bool { return volume.Copy })
	base.Bundle.VolumeDisks = record.VolumeDisks
	record.Files = base.Files()
	record.Workspace = base.Bundle.Workspace
	record.Inherited = record.Config.Agent && record.Role != store.Helper && !base.Bundle.Anonymous

	stage, err := s.Home.Stage()
	if err != nil {
		return nil, nil, err
	}
	defer stage.Discard()
	if err := store.Link(base.Dir, stage.Dir, base.Bundle); err != nil {
		return nil, nil, err
	}
	if base.Kernel != nil {
		if err := store.Link(base.Kernel.Dir, stage.Dir, base.Kernel.Bundle); err != nil {
			return nil, nil, err
		}
	}
	return s.Home.Create(ctx, stage, record)
}
