package build

import (
	"context"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/image/ext4"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// state is a file system at one point of a build.
type state struct {
	// id stands for its content in keys. It is the name that the disk had when it was frozen.
	id string
	// disk is the top of its layers, which are in the build's work folder. It is empty for scratch.
	disk string
	// origin is what its first stage started from.
	origin *base
}

// base is an image, a VM or a snapshot that a Dockerfile names.
type base struct {
	// bundle has its root disk and NVRAM, and none of its access to the host.
	bundle vm.Bundle
	// build is what an image that descends from it inherits.
	build vm.Build
}

func (b *base) state() state {
	return state{id: b.bundle.Files.Disk, disk: b.bundle.Files.Disk, origin: b}
}

// stateOf returns scratch for a source that is zero.
func (b *build) stateOf(source dockerfile.Source) state {
	switch {
	case source.Stage != nil:
		return b.stages[source.Stage]
	case source.IsZero():
		return new(base).state()
	default:
		return b.bases[source.Image].state()
	}
}

// resolveBase gets an image ready for use, which may take a pull, and returns its configuration.
func (b *build) resolveBase(ctx context.Context, image dockerfile.Image) (vm.Config, error) {
	if known, found := b.bases[image]; found {
		return known.bundle.Config, nil
	}
	source, err := b.FindSource(image)
	if err != nil {
		return vm.Config{}, err
	}
	if source.VM != nil && source.Frozen == nil {
		// Whoever wrote the Dockerfile may have meant an image of that name.
		b.notify(fmt.Sprintf("%s in the Dockerfile is the VM %s. For an image, write %[1]s:latest.", image.Name, source.Name))
	}
	if b.Owner == "" && source.VM == nil && source.Frozen != nil && source.Frozen.Owner != "" {
		// A local name wins over a registry's, and an agent can give an image any name that is free.
		b.notify(fmt.Sprintf("%s in the Dockerfile is a local image that an agent has made.", image.Name))
	}
	opened, err := b.Blueprints.OpenDisks(ctx, source)
	if err != nil {
		return vm.Config{}, err
	}
	defer opened.Close()
	if err := checkBase(image, opened.Bundle.Config); err != nil {
		return vm.Config{}, err
	}

	resolved := &base{bundle: opened.Bundle.OfDisks()}
	if err := store.Link(opened.Dir, b.work.Dir, resolved.bundle); err != nil {
		return vm.Config{}, err
	}
	if opened.Image != nil {
		resolved.build = inheritedBuild(*opened.Image)
	}
	if resolved.build.Base != nil {
		if err := store.LinkDisk(opened.Dir, b.work.Dir, resolved.build.Base.Disk); err != nil {
			return vm.Config{}, err
		}
	}
	b.bases[image] = resolved
	return resolved.bundle.Config, nil
}

func checkBase(image dockerfile.Image, config vm.Config) error {
	if config.OS != api.Linux {
		return errdefs.New(api.CodeUnsupported, "%s is no Linux system, so a Dockerfile cannot use it", image.Name).
			WithHint("Prepare a VM with `mirage exec` (vm_exec), and keep it with `mirage image commit` (image_commit).")
	}
	if image.Arch != "" && image.Arch != config.Arch {
		return errdefs.New(api.CodeInvalidArgument, "%s is for %s, not %s", image.Name, config.Arch, image.Arch).
			WithHint("Leave the architecture out, or name an image for %s.", image.Arch)
	}
	return nil
}

func inheritedBuild(image store.Frozen) vm.Build {
	inherited := vm.Build{Base: images.BuildBaseOf(image)}
	if image.Build != nil {
		inherited.History = image.Build.History
	}
	return inherited
}

// withDisk returns a state that has a disk which a VM can open quickly. It gives scratch an empty
// one, and merges layers of a chain that has grown long.
func (b *build) withDisk(ctx context.Context, s state) (_ state, err error) {
	if s.disk == "" {
		s.disk = disk.NewRawName()
		return s, ext4.WriteEmpty(b.work.Path(s.disk), 0)
	}
	s.disk, err = disk.MergeIfDeeper(ctx, b.work.Dir, s.disk, disk.MaxDepth)
	return s, err
}
