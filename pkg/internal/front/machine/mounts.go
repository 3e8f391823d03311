package machine

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// CheckMounts returns why a VM cannot have the mounts of config. It looks at the
// host's folders, so it comes after a call has been authorized.
func (s *Service) CheckMounts(config vm.Config) error {
	switch {
	case len(config.GuestPaths()) == 0:
		return nil
	case !config.BootsWithAgent() && !config.System().MountsAreDevices:
		return errdefs.New(api.CodeUnsupported, "only a guest with Mirage's agent can have mounts and volumes").
			WithHint("Install the agent with `mirage prep` (vm_prep), " +
				"then add the mount with `mirage set` (vm_configure).")
	}
	return fileserver.Check(config, s.Home.PrivateDirs())
}
