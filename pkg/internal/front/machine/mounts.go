package machine

import (
	"strings"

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
	if err := checkVolumes(config); err != nil {
		return err
	}
	return fileserver.Check(config, s.Home.PrivateDirs())
}

// MaxVolumes is how many named volumes one VM can have. Each takes one of its 31 PCI slots.
const MaxVolumes = 16

func checkVolumes(config vm.Config) error {
	if system := config.System(); len(config.Volumes) > 0 && !system.MountsVolumes {
		return errdefs.New(api.CodeUnsupported, "a volume is an ext4 disk, which %s cannot mount", system.Name).
			WithHint("Keep the data in a host folder, with --mount (mounts).")
	}
	if len(config.Volumes) > MaxVolumes {
		return errdefs.New(api.CodeLimitExceeded, "a VM can have at most %d volumes", MaxVolumes).
			WithHint("Keep several folders on one volume.")
	}
	places := map[string]string{}
	for _, volume := range config.Volumes {
		name := strings.ToLower(volume.Name)
		if other, isTwice := places[name]; isTwice {
			const format = "the volume %s would be at both %s and %s"
			return errdefs.New(api.CodeInvalidArgument, format, volume.Name, other, volume.Guest).
				WithHint("Give it one path, and make the other a symbolic link.")
		}
		places[name] = volume.Guest
	}
	return nil
}
