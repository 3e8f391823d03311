package quota

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A volume counts toward the disk quota with its whole size, as the disk of a VM does.

// volumeSizes has the MiB of each of some volumes, by lower-case name.
type volumeSizes map[string]int

// add never lowers a size, since a call that names a volume which exists will fail.
func (v volumeSizes) add(name string, sizeMB int) {
	name = strings.ToLower(name)
	v[name] = max(v[name], sizeMB)
}

func (v volumeSizes) addAll(others volumeSizes) {
	for name, sizeMB := range others {
		v.add(name, sizeMB)
	}
}

func (v volumeSizes) totalMB() (total int) {
	for _, sizeMB := range v {
		total += sizeMB
	}
	return total
}

// newVolumes returns the volumes that a call makes: by itself, at their first use, or as copies
// for the new VMs that have these names.
func (a Account) newVolumes(intent op.Intent, vmNames []string) volumeSizes {
	made := volumeSizes{}
	needs := intent.Needs
	if needs.NewVolume != nil {
		made.add(needs.NewVolume.Name, needs.NewVolume.SizeMB)
	}
	if needs.Config == nil {
		return made
	}
	for _, named := range needs.Config.Volumes {
		if named.ID == "" {
			made.add(named.Name, vm.DefaultVolumeMB)
		}
		if !named.Copy || intent.Op.Making == nil {
			continue
		}
		original, _ := a.Home.FindVolume(named.Name)
		for _, vmName := range vmNames {
			// No volume has a slash in its name, so this cannot pass for one that exists.
			made.add(vmName+"/"+named.Name, cmp.Or(original.SizeMB, vm.DefaultVolumeMB))
		}
	}
	return made
}

func (a Account) ownedVolumes() []store.Volume {
	return slices.DeleteFunc(a.Home.Volumes(), func(volume store.Volume) bool {
		return volume.Owner != a.Client.Owner()
	})
}

// volumesInUse returns the caller's volumes, with those that its calls under way are making.
func (a Account) volumesInUse(reserved []reservation) volumeSizes {
	used := volumeSizes{}
	for _, volume := range a.ownedVolumes() {
		used.add(volume.Name, volume.SizeMB)
	}
	for _, r := range reserved {
		used.addAll(r.Volumes)
	}
	return used
}
