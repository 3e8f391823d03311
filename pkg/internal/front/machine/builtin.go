package machine

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/busybox"
	"github.com/mirage/mirage/pkg/internal/image/kernel"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// defaultImageName cannot clash with a user's name, which holds no @.
func defaultImageName(arch api.Arch) string {
	if arch == vm.HostArch {
		return DefaultImage
	}
	return DefaultImage + "@" + string(arch)
}

func (h *Host) makeDefaultImage(ctx context.Context, arch api.Arch) (store.Frozen, error) {
	// A host that could not run it should say so before the download, not after.
	if _, err := h.Probe(ctx, vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: h.Settings.Sizes.Default.MemoryMB}); err != nil {
		return store.Frozen{}, err
	}
	return h.Home.Images().Ensure(ctx, defaultImageName(arch), "", func(stage *store.Stage) (image store.Frozen, err error) {
		image.Origin, image.Files.Disk = "busybox", disk.NewRawName()
		image.Config = vm.Config{
			Hardware: vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel, DiskMB: h.Settings.Sizes.Default.DiskMB},
			Agent:    true,
		}
		image.Config.Process, err = busybox.WriteDisk(ctx, h.Archive(), arch, stage.Path(image.Files.Disk), image.Config.DiskMB)
		return image, err
	})
}

// Kernel returns the boot files that new Linux VMs get. They are made again when the agent
// has changed. If no kernel can be fetched for that, as offline, the old one gets the new agent.
func (h *Host) Kernel(ctx context.Context, arch api.Arch) (store.Frozen, error) {
	agent, err := programs.Guest(api.Linux, arch)
	if err != nil {
		return store.Frozen{}, err
	}
	build, err := wire.BuildOf(agent)
	if err != nil {
		return store.Frozen{}, fmt.Errorf("read the guest agent: %w", err)
	}
	return h.Home.Kernels().Ensure(ctx, string(arch), "agent "+build.ID, func(stage *store.Stage) (store.Frozen, error) {
		files, err := kernel.Ensure(ctx, h.Archive(), arch, agent)
		if err == nil {
			return shareBootFiles(stage, files)
		}
		old, oldErr := h.Home.Kernels().Get(string(arch))
		if oldErr != nil || ctx.Err() != nil {
			return store.Frozen{}, err
		}
		boot, renewErr := withNewAgent(stage, old, agent)
		if renewErr != nil {
			return store.Frozen{}, fmt.Errorf("the current agent cannot be put into a new VM: %w; nor into the old boot files: %w", err, renewErr)
		}
		return boot, nil
	})
}

// shareBootFiles brings into the stage those of the files that are not there yet.
func shareBootFiles(stage *store.Stage, files kernel.Files) (boot store.Frozen, err error) {
	boot.Files = vm.Files{Kernel: filepath.Base(files.Kernel), Initrd: filepath.Base(files.Initrd), Modules: filepath.Base(files.Modules)}
	for _, path := range []string{files.Kernel, files.Initrd, files.Modules} {
		if filepath.Dir(path) == stage.Dir {
			continue
		}
		if err := hostfs.Share(path, stage.Path(filepath.Base(path))); err != nil {
			return boot, err
		}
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
