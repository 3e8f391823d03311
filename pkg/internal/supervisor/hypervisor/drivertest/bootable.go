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
	archive := debian.Archive{Cache: rig.CachedFixture(t, "mirage", func(_ context.Context, path string) error { return os.Mkdir(path, 0o700) })}
	agent, root := filepath.Join(t.TempDir(), "agent"), filepath.Join(t.TempDir(), "root.raw")
	build := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-o", agent, "github.com/mirage/mirage/cmd/mirage-guest")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+string(arch))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	files, err := kernel.Ensure(t.Context(), archive, arch, agent)
	if err != nil {
		t.Fatal(err)
	}
	_, err = busybox.WriteDisk(t.Context(), archive, arch, root, 64)
	if err != nil {
		t.Fatal(err)
	}
	return hypervisor.Spec{
		Name:     "test",
		Hardware: vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: 256},
		Kernel:   files.Kernel, Initrd: files.Initrd, Cmdline: "quiet",
		Disks: []hypervisor.Disk{{Path: root}, {Path: files.Modules, ReadOnly: true}},
	}
}
