package plan

import (
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// CodeInstallation is the framework's code for an installation that began and failed.
const CodeInstallation = 10007

// InstallationFailed explains a Failure with CodeInstallation. The framework gives no
// cause, and the usual one is an image that is newer than the host.
func (h Host) InstallationFailed(release string, failure Failure) error {
	if hypervisor.NewerRelease(release, h.Release) {
		return errdefs.New(api.CodeUnsupported, "the installation failed, most likely because macOS %s is newer than this Mac's %s",
			release, h.Release).
			WithHint("Update macOS in System Settings and repeat this, which downloads nothing again. " +
				"Or give --ipsw (ipsw) the image of a release no newer than the host's.")
	}
	return errdefs.New(api.CodeBootFailed, "installing macOS %s on this Mac's %s failed: %s",
		release, h.Release, strings.TrimSuffix(failure.Description, ".")).
		WithHint("The installer needs free space and a connection to Apple. %s", systemLogHint)
}
