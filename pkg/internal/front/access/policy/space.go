package policy

import (
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// takesSpace reports whether a call is held to the disk quota by the room that the
// caller's VMs and images really take. Snapshots, images and the trash have no size to reserve.
func (p Profile) takesSpace(intent op.Intent) bool {
	creates := namesNewVMs(intent.Needs) && intent.Op.Name != "vm_recover"
	keeps := slices.Contains([]string{"vm_snapshot", "image_commit", "image_import"}, intent.Op.Name)
	reverts := intent.Op.Name == "vm_revert" || slices.Contains(intent.Needs.Implies, "vm_revert")
	// A revert that purges keeps nothing, and must stay open to a caller who is out of room.
	reverts = reverts && !slices.Contains(intent.Needs.Implies, "vm_purge")
	return p.Quota.DiskMB > 0 && (creates || keeps || reverts)
}

// growthMB is about how much the call adds: the memory that a snapshot saves, or the
// file that an import reads.
func growthMB(home store.Home, intent op.Intent) int {
	switch intent.Op.Name {
	case "vm_snapshot":
		if v, err := judgedVM(home, intent.Needs, intent.Needs.VMs[0]); err == nil {
			return v.Hardware().MemoryMB
		}
	case "image_import":
		return int(new(hostfs.Meter).Add(intent.Needs.Reads[0]) >> 20)
	}
	return 0
}

// spaceOf returns the host space of the caller's VMs and images, and of the trash that does
// not give way. What they share with a kernel or with another's image would be there
// without them.
func (p Profile) spaceOf(home store.Home, vms []*store.VM, trash []deleted, plan room) (meter *hostfs.Meter, taken int64) {
	meter = new(hostfs.Meter)
	meter.Add(home.Kernels().Dir())
	var dirs []string
	for _, image := range home.Images().List() {
		if image.Owner == p.client.Owner() {
			dirs = append(dirs, image.Dir)
		} else {
			meter.Add(image.Dir)
		}
	}
	for _, v := range vms {
		dirs = append(dirs, v.Dir)
	}
	for _, thing := range trash {
		if !p.givesWay(plan, thing) {
			dirs = append(dirs, thing.dir)
		}
	}
	for _, dir := range dirs {
		taken += meter.Add(dir)
	}
	return meter, taken
}

// checkSpace counts the snapshots and imports under way at their largest.
func (p Profile) checkSpace(home store.Home, owned []*store.VM, held []reservation, plan room) error {
	_, taken := p.spaceOf(home, owned, p.trash(home, owned), plan)
	most := int64(p.Quota.DiskMB) << 20
	if taken >= most {
		return errdefs.New(api.CodeLimitExceeded, "profile %q allows %s of disk, and your VMs take %s with their snapshots, your images and the trash",
			p.client.Profile, vm.FormatBytes(most), vm.FormatBytes(taken)).
			WithHint("Free some with `mirage purge` (vm_purge) or `mirage image rm` (image_delete), or with the purge of vm_delete, vm_revert or snapshot_delete.")
	}
	for _, r := range held {
		taken += int64(r.SnapshotMB) << 20
		if taken >= most {
			return errdefs.New(api.CodeLimitExceeded, "profile %q allows %s of disk, which your snapshots and imports under way may fill",
				p.client.Profile, vm.FormatBytes(most)).
				WithHint("Try again when they are done.")
		}
	}
	return nil
}
