package fake

import (
	"context"
	"fmt"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// busybox is where Debian's busybox-static puts the program.
const busybox = "/bin/busybox"

const mtu = 1500

// Driver implements hypervisor.Driver. A disk is a raw file that begins with a tar
// archive of the guest's files.
type Driver struct{}

// Probe accepts Linux guests of the host's own architecture.
func (Driver) Probe(_ context.Context, hardware vm.Hardware) (vm.Hypervisor, error) {
	if hardware.OS != api.Linux || hardware.Arch != vm.HostArch {
		return vm.Hypervisor{}, errdefs.New(api.CodeUnsupported,
			"the fake driver runs only Linux on %s", vm.HostArch)
	}
	// It has none of these devices, but tests of the front need VMs that ask for them.
	tolerated := []string{"display", "nested", "rosetta", "audio", "microphone", "clipboard", "vnc"}
	if err := hypervisor.CheckSettings(hardware, tolerated); err != nil {
		return vm.Hypervisor{}, err
	}
	if _, err := os.Stat(busybox); err != nil {
		return vm.Hypervisor{}, errdefs.New(api.CodeMissingDependency,
			"the fake driver needs busybox: %w", err).
			WithHint("Run `make setup`.")
	}
	return vm.Hypervisor{
		Driver:      "fake",
		Accelerator: "namespaces",
		Fingerprint: "fake 1",
		MTU:         mtu,
	}, nil
}

// Start boots a guest from its disk, or restores its files from a saved memory.
func (Driver) Start(ctx context.Context, spec hypervisor.Spec) (hypervisor.Machine, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if _, err := os.Stat(spec.Disks[0].Path); err != nil {
		return nil, err
	}
	if spec.Restore != nil {
		if err := checkArchive(spec.Restore.State); err != nil {
			return nil, fmt.Errorf("%w: %w", hypervisor.ErrRestore, err)
		}
	}
	m, err := newMachine(spec)
	if err != nil {
		return nil, err
	}
	return m, nil
}
