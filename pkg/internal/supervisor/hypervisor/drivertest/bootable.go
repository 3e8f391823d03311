package drivertest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/busybox"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/kernel"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// Bootable returns a guest for Run: the default image, with an agent built from
// this tree.
func Bootable(t testing.TB, arch api.Arch) hypervisor.Spec {
	cache := rig.CachedFixture(t, "mirage", func(_ context.Context, path string) error {
		return os.Mkdir(path, 0o700)
	})
	archive := debian.Archive{Cache: cache}
	files, err := kernel.Ensure(t.Context(), archive, arch, buildAgent(t, arch))
	must(t, err)
	root := filepath.Join(t.TempDir(), "root.raw")
	_, err = busybox.WriteDisk(t.Context(), archive, arch, root, 64)
	must(t, err)
	return hypervisor.Spec{
		Name:     "test",
		Hardware: vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: 256},
		Kernel:   files.Kernel,
		Initrd:   files.Initrd,
		Cmdline:  "quiet",
		Disks:    []hypervisor.Disk{{Path: root}, {Path: files.Modules, ReadOnly: true}},
	}
}

// buildAgent returns the path of a new build of mirage-guest for Linux.
func buildAgent(t testing.TB, arch api.Arch) string {
	const source = "github.com/mirage/mirage/cmd/mirage-guest"
	agent := filepath.Join(t.TempDir(), "agent")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", agent, source)
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+string(arch))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return agent
}
