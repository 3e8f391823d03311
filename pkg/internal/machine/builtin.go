package machine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/busybox"
	"github.com/mirage/mirage/pkg/internal/disk"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/kernel"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// defaultImageName cannot clash with a user's name, which holds no @.
func defaultImageName(arch vm.Arch) string {
	if arch == vm.HostArch {
		return DefaultImage
	}
	return DefaultImage + "@" + string(arch)
}

func (h *Host) makeDefaultImage(ctx context.Context, arch vm.Arch) (store.Frozen, error) {
	// A host that could not run it should say so before the download, not after.
	if _, err := h.Probe(ctx, vm.Hardware{OS: vm.Linux, Arch: arch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: h.Settings.Sizes.Default.MemoryMB}); err != nil {
		return store.Frozen{}, err
	}
	return h.Home.Images().Ensure(ctx, defaultImageName(arch), "", func(stage *store.Stage) (image store.Frozen, err error) {
		image.Origin, image.Files.Disk = "busybox", disk.NewRawName()
		image.Config = vm.Config{
			Hardware: vm.Hardware{OS: vm.Linux, Arch: arch, Boot: vm.BootKernel, DiskMB: h.Settings.Sizes.Default.DiskMB},
			Agent:    true,
		}
		image.Config.Process, err = busybox.WriteDisk(ctx, h.Archive(), arch, stage.Path(image.Files.Disk), image.Config.DiskMB)
		return image, err
	})
}

// Kernel returns the boot files that new Linux VMs get. They are made again when
// the agent has changed; if that fails, as it may offline, the old ones serve.
func (h *Host) Kernel(ctx context.Context, arch vm.Arch) (store.Frozen, error) {
	agent, err := programs.Guest(vm.Linux, arch)
	if err != nil {
		return store.Frozen{}, err
	}
	info, err := os.Stat(agent)
	if err != nil {
		return store.Frozen{}, err
	}
	build := fmt.Sprintf("agent %s %d %d", programs.Version(), info.Size(), info.ModTime().UnixNano())
	current, err := h.Home.Kernels().Ensure(ctx, string(arch), build, func(stage *store.Stage) (boot store.Frozen, err error) {
		files, err := kernel.Ensure(ctx, h.Archive(), arch, agent)
		if err != nil {
			return boot, err
		}
		boot.Files = vm.Files{Kernel: filepath.Base(files.Kernel), Initrd: filepath.Base(files.Initrd), Modules: filepath.Base(files.Modules)}
		for _, path := range []string{files.Kernel, files.Initrd, files.Modules} {
			if err := hostfs.Share(path, stage.Path(filepath.Base(path))); err != nil {
				return boot, err
			}
		}
		return boot, nil
	})
	if err != nil && ctx.Err() == nil {
		if old, oldErr := h.Home.Kernels().Get(string(arch)); oldErr == nil {
			return old, nil
		}
	}
	return current, err
}
