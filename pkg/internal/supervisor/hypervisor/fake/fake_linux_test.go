package fake_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/drivertest"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/fake"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestMain(m *testing.M) {
	fake.RunGuestIfAsked()
	os.Exit(m.Run())
}

func TestConformance(t *testing.T) {
	emptyDisk := filepath.Join(t.TempDir(), "root.raw")
	if err := fake.WriteEmptyDisk(emptyDisk, 64); err != nil {
		t.Fatal(err)
	}
	drivertest.Run(t, func() hypervisor.Driver { return fake.Driver{} }, hypervisor.Spec{
		Name:     "test",
		Hardware: vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, CPUs: 1, MemoryMB: 256},
		Disks:    []hypervisor.Disk{{Path: emptyDisk}, {Path: emptyDisk, ReadOnly: true}},
	})
}
