package images

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/busybox"
	"github.com/mirage/mirage/pkg/internal/image/kernel"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Default names the image that always exists: it is made on first use.
const Default = "default"

const defaultOrigin = "busybox"

// storedDefaultName cannot clash with a user's name, which holds no @.
func storedDefaultName(arch api.Arch) string {
	if arch == vm.HostArch {
		return Default
	}
	return Default + "@" + string(arch)
}

// GetDefault returns the default image if it has been made. One that another version of Mirage
// made counts only if making it again would take a download, which may not be possible.
func (s *Service) GetDefault(arch api.Arch) (store.Frozen, error) {
	image, err := s.Home.Images().Get(storedDefaultName(arch))
	isOutdated := image.Origin == defaultOrigin && image.Digest != busybox.Revision
	if err == nil && isOutdated && busybox.IsCached(s.Archive, arch) {
		return store.Frozen{}, errdefs.New(api.CodeNotFound, "the default image is out of date")
	}
	return image, err
}

// MakeDefault makes the default image, unless another call has done so by now. The VMs
// of an older one keep their own links to its disk.
func (s *Service) MakeDefault(ctx context.Context, arch api.Arch) (store.Frozen, error) {
	if image, err := s.GetDefault(arch); err == nil {
		return image, nil
	}
	// A host that could not run it should say so before the download, not after.
	probed := vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: s.DefaultSize.MemoryMB}
	if _, err := s.Spawner.Probe(ctx, probed); err != nil {
		return store.Frozen{}, err
	}
	write := func(stage *store.Stage) (image store.Frozen, err error) {
		image.Origin = defaultOrigin
		image.Files.Disk = disk.NewRawName()
		image.Config = vm.Config{
			Hardware: vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel, DiskMB: s.DefaultSize.DiskMB},
			Agent:    true,
		}
		path := stage.Path(image.Files.Disk)
		image.Config.Process, err = busybox.WriteDisk(ctx, s.Archive, arch, path, image.Config.DiskMB)
		return image, err
	}
	old, _ := s.Home.Images().Get(storedDefaultName(arch)) // there may be none
	image, err := s.Home.Images().Ensure(ctx, storedDefaultName(arch), busybox.Revision, write)
	if err == nil && image.ID != old.ID {
		s.forgetReplaced(ctx, old)
	}
	return image, err
}

// Kernel returns the boot files that new Linux VMs get. They hold the agent, so they are made
// again when that has changed.
func (s *Service) Kernel(ctx context.Context, arch api.Arch) (store.Frozen, error) {
	agent, err := programs.Guest(api.Linux, arch)
	if err != nil {
		return store.Frozen{}, err
	}
	build, err := wire.BuildOf(agent)
	if err != nil {
		return store.Frozen{}, fmt.Errorf("read the guest agent: %w", err)
	}
	write := func(stage *store.Stage) (store.Frozen, error) { return s.writeBootFiles(ctx, stage, arch, agent) }
	return s.Home.Kernels().Ensure(ctx, string(arch), "agent "+build.ID, write)
}

// writeBootFiles puts the agent into the old kernel's files if no kernel can be fetched,
// as when the host is offline.
func (s *Service) writeBootFiles(
	ctx context.Context, stage *store.Stage, arch api.Arch, agent string,
) (store.Frozen, error) {
	files, fetchErr := kernel.Ensure(ctx, s.Archive, arch, agent)
	if fetchErr == nil {
		return shareBootFiles(stage, files)
	}
	old, err := s.Home.Kernels().Get(string(arch))
	if err != nil || ctx.Err() != nil {
		return store.Frozen{}, fetchErr
	}
	boot, err := withNewAgent(stage, old, agent)
	if err != nil {
		return store.Frozen{}, fmt.Errorf(
			"the current agent cannot be put into a new VM: %w; nor into the old boot files: %w", fetchErr, err)
	}
	return boot, nil
}

// shareBootFiles brings into the stage those of the files that are not there yet.
func shareBootFiles(stage *store.Stage, files kernel.Files) (store.Frozen, error) {
	for _, path := range []string{files.Kernel, files.Initrd, files.Modules} {
		if filepath.Dir(path) == stage.Dir {
			continue
		}
		if err := hostfs.Share(path, stage.Path(filepath.Base(path))); err != nil {
			return store.Frozen{}, err
		}
	}
	var boot store.Frozen
	boot.Files = vm.Files{
		Kernel:  filepath.Base(files.Kernel),
		Initrd:  filepath.Base(files.Initrd),
		Modules: filepath.Base(files.Modules),
	}
	return boot, nil
}

func withNewAgent(stage *store.Stage, old store.Frozen, agent string) (store.Frozen, error) {
	initrd, err := kernel.ReplaceAgent(filepath.Join(old.Dir, old.Files.Initrd), agent, stage.Dir, old.Dir)
	if err != nil {
		return store.Frozen{}, err
	}
	return shareBootFiles(stage, kernel.Files{
		Kernel:  filepath.Join(old.Dir, old.Files.Kernel),
		Initrd:  stage.Path(initrd),
		Modules: filepath.Join(old.Dir, old.Files.Modules),
	})
}
