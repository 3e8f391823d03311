package plan

import (
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// installCPUs is the fewest with which the installer is not known to freeze.
const installCPUs = 4

// ForInstall returns the hardware that the installer runs on. It refuses what is
// too small for the restore image and does not raise it, since the caller's
// quota was checked against that size.
func (m Mac) ForInstall(hardware vm.Hardware, minCPUs, minMemoryMB int) (vm.Hardware, error) {
	if hardware.CPUs < minCPUs || hardware.MemoryMB < minMemoryMB {
		return hardware, errdefs.New(api.CodeInvalidArgument,
			"this macOS needs at least %d CPUs and %d MiB of memory, "+
				"and the VM would have %d and %d MiB",
			minCPUs, minMemoryMB, hardware.CPUs, hardware.MemoryMB).
			WithHint("Repeat with --cpus %d (cpus) and --memory %d (memory_mb). "+
				"A download is not made again.",
				max(hardware.CPUs, minCPUs), max(hardware.MemoryMB, minMemoryMB))
	}
	hardware.CPUs = max(hardware.CPUs, min(installCPUs, m.MaxCPUs))
	hardware.Extras = vm.Extras{}
	return hardware, nil
}

// CodeInstallation is the framework's code for an installation that began and failed.
const CodeInstallation = 10007

// InstallationFailed explains a Failure with CodeInstallation. The framework gives no
// cause, and the usual one is an image that is newer than the host.
func (m Mac) InstallationFailed(release string, failure Failure) error {
	if hypervisor.NewerRelease(release, m.Release) {
		return errdefs.New(api.CodeUnsupported,
			"the installation failed, most likely because macOS %s is newer than this Mac's %s",
			release, m.Release).
			WithHint("Update macOS in System Settings and repeat this, which downloads nothing again. " +
				"Or give --ipsw (ipsw) the image of a release no newer than the host's.")
	}
	return errdefs.New(api.CodeBootFailed, "installing macOS %s on this Mac's %s failed: %s",
		release, m.Release, strings.TrimSuffix(failure.Description, ".")).
		WithHint("The installer needs free space and a connection to Apple. %s", systemLogHint)
}
