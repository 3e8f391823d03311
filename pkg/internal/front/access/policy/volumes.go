package policy

import (
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file decides which named volumes a caller may use.

// checkVolumes refuses another's volume to a profile that keeps to its own VMs.
func (p Profile) checkVolumes(home store.Home, volumes []vm.Volume) error {
	for _, named := range volumes {
		volume, found := home.FindVolume(named.Name)
		isSame := found && (named.ID == "" || named.ID == volume.ID)
		if isSame && p.hidesVolume(volume.Owner) {
			return p.refuse("does not allow the volume %s, which is not yours", named.Name).
				WithHint("Use a volume of another name.")
		}
	}
	return nil
}

func (p Profile) hidesVolume(owner string) bool { return p.OwnOnly && owner != p.client.Owner() }
