// Package export takes a disk out of its VM: into a local image, a file or a registry. What
// leaves the host is first cleaned of what is private to it, and of its free space.
package export

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/internal/filetree/partialfile"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/helpervm"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service exports from one home.
type Service struct {
	Home       store.Home
	Registries oci.Client
	Images     *images.Service
	Blueprints *blueprint.Service
	Helpers    *helpervm.Service
	// ContainerDiskMB is the least disk size that the VMs of a container image get.
	ContainerDiskMB int
}

// Commit makes an image of a VM's disk as it is now. The image keeps the VM's
// hardware and defaults for commands, and none of its access to the host. adjust changes
// its configuration.
func (s *Service) Commit(
	ctx context.Context, source blueprint.Source, target images.Target, adjust func(*vm.Config) error,
) (store.Frozen, error) {
	stage, bundle, err := s.stageDisks(ctx, source)
	if err != nil {
		return store.Frozen{}, err
	}
	defer stage.Discard()
	if err := adjust(&bundle.Config); err != nil {
		return store.Frozen{}, err
	}
	return s.Images.Add(ctx, stage, store.Frozen{Origin: source.Name, Bundle: bundle}, target)
}

// ToFile writes a VM or a snapshot, as it is now, to one file. It leaves out Mirage's
// certificate authority and the free space. withFreeSpace is that of PushOptions.
func (s *Service) ToFile(ctx context.Context, source blueprint.Source, path string, withFreeSpace bool) (Sent, error) {
	stage, bundle, err := s.stageDisks(ctx, source)
	if err != nil {
		return Sent{}, err
	}
	defer stage.Discard()
	out := &outgoing{stage: stage, bundle: bundle}
	var packed oci.Packed
	// The file comes first, so that a path that cannot be written costs no helper.
	err = partialfile.Replace(path, 0o600, func(file *os.File) error {
		ranges, err := s.cleanWholeDisk(ctx, out, withFreeSpace)
		if err != nil {
			return err
		}
		packer := oci.ToArchive(file, source.VM.Name, stage.Dir)
		packed, err = packer.Machine(ctx, stage.Dir, out.bundle, ranges)
		return err
	})
	return out.report(packed), err
}

// PushOptions are the choices of a push.
type PushOptions struct {
	// WholeDisk sends a machine, although the image could be a container image.
	WholeDisk bool
	// WithFreeSpace sends the volumes whose free space cannot be left out, whole.
	WithFreeSpace bool
}

// PushesDisk reports whether an image travels as a whole machine. Only one that
// boots Mirage's kernel can be a container image instead.
func PushesDisk(image store.Frozen, asked bool) bool {
	return asked || image.Config.Boot != vm.BootKernel
}

// Push sends a local image to a registry, less all that is private to one machine.
func (s *Service) Push(ctx context.Context, image store.Frozen, ref oci.Reference, options PushOptions) (Sent, error) {
	stage, bundle, err := s.stageDisks(ctx, blueprint.Source{Frozen: &image})
	if err != nil {
		return Sent{}, err
	}
	defer stage.Discard()
	packer, err := s.Registries.ToRegistry(ctx, ref, stage.Dir)
	if err != nil {
		return Sent{}, err
	}
	defer packer.Close()
	out := &outgoing{stage: stage, bundle: bundle, publish: true}
	if !PushesDisk(image, options.WholeDisk) {
		return s.pushFiles(ctx, packer, out, image)
	}
	ranges, err := s.cleanWholeDisk(ctx, out, options.WithFreeSpace)
	if err != nil {
		return Sent{}, err
	}
	packed, err := packer.Machine(ctx, stage.Dir, out.bundle, ranges)
	return out.report(packed), err
}

// stageDisks returns a stage with the disk and NVRAM of a VM, a snapshot or a local
// image, and a bundle that boots cold from them.
func (s *Service) stageDisks(ctx context.Context, source blueprint.Source) (*store.Stage, vm.Bundle, error) {
	base, err := s.open(ctx, source)
	if err != nil {
		return nil, vm.Bundle{}, err
	}
	defer base.Close()
	files := base.Bundle.Files
	bundle := vm.Bundle{
		Config:   base.Bundle.Config.Portable(),
		Identity: base.Bundle.Identity.OfDisk(),
		Files:    vm.Files{Disk: files.Disk, NVRAM: files.NVRAM, Unsynced: files.Unsynced},
	}
	stage, err := s.Home.Stage()
	if err != nil {
		return nil, vm.Bundle{}, err
	}
	if err := store.Link(base.Dir, stage.Dir, bundle); err != nil {
		stage.Discard()
		return nil, vm.Bundle{}, err
	}
	return stage, bundle, nil
}

// open is Blueprints.Open without the kernel that it would fetch for an image, and
// without the volumes of a VM.
func (s *Service) open(ctx context.Context, source blueprint.Source) (machine.Base, error) {
	if source.Frozen != nil {
		return machine.BaseOf(*source.Frozen), nil
	}
	copied, err := s.Blueprints.VMs.CopyRoot(ctx, source.VM)
	if err != nil {
		return machine.Base{}, err
	}
	return copied.Base(source.VM), nil
}
