package policy

import (
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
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

// withVolumeUsers returns needs with the work that attaching a volume amounts to: whoever has
// the volume of a VM can read and change that VM's data, as a command in it could.
func withVolumeUsers(home store.Home, needs op.Needs) op.Needs {
	if needs.Config == nil || (needs.Before == nil && !needs.NamesNewVMs()) {
		return needs
	}
	needs.ImpliesOn = slices.Clone(needs.ImpliesOn)
	for _, named := range needs.Config.Volumes {
		if named.Copy || (needs.Before != nil && slices.Contains(needs.Before.Volumes, named)) {
			continue
		}
		volume, found := home.FindVolume(named.Name)
		if !found {
			continue
		}
		for _, user := range volume.Users(home.List()) {
			needs.ImplyOn(user.Name, api.VMExec)
		}
	}
	return needs
}
