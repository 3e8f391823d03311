package policy

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// takesSpace reports whether a call is held to the disk quota by the room that the
// caller's VMs really take. Snapshots and the trash have no size to reserve.
func (p Profile) takesSpace(intent op.Intent) bool {
	creates := namesNewVMs(intent.Needs) && intent.Op.Name != "vm_recover"
	return p.Quota.DiskMB > 0 && (creates || intent.Op.Name == "vm_snapshot")
}

// snapshotMB is the most memory that the call saves.
func snapshotMB(home store.Home, intent op.Intent) int {
	if intent.Op.Name == "vm_snapshot" {
		if v, err := home.Find(intent.Needs.VMs[0]); err == nil {
			return v.Hardware().MemoryMB
		}
	}
	return 0
}

// trash returns the caller's deleted VMs, the latest first. The disposable ones give
// way, so that a caller whose VMs all expire is not locked out by them.
func (p Profile) trash(home store.Home) (retained, disposable []*store.VM) {
	for _, deleted := range home.Trashed() {
		switch {
		case deleted.Owner != p.client.Owner():
		case p.TTL > 0 && p.restriction(op.Info{Name: "vm_purge", Effect: op.Destroy}, deleted.Name) == allow:
			disposable = append(disposable, deleted.VM)
		default:
			retained = append(retained, deleted.VM)
		}
	}
	return retained, disposable
}

// spaceOf returns the host space that the VMs add to meter. What they share with an
// image or a kernel would be there without them.
func spaceOf(meter *hostfs.Meter, home store.Home, vms []*store.VM) (taken int64) {
	meter.Add(home.Path("images"))
	meter.Add(home.Path("boot"))
	for _, v := range vms {
		taken += meter.Add(v.Dir)
	}
	return taken
}

// checkSpace counts the snapshots under way at their largest.
func (p Profile) checkSpace(home store.Home, owned []*store.VM, held []reservation) error {
	retained, _ := p.trash(home)
	taken := spaceOf(new(hostfs.Meter), home, slices.Concat(owned, retained))
	most := int64(p.Quota.DiskMB) << 20
	if taken >= most {
		return errdefs.New(errdefs.LimitExceeded, "profile %q allows %s of disk, and your VMs take %s with their snapshots and the trash",
			p.client.Profile, vm.FormatBytes(most), vm.FormatBytes(taken)).
			WithHint("Free some with vm_delete and its purge, `mirage snapshots rm` (snapshot_delete) or `mirage purge` (vm_purge).")
	}
	for _, r := range held {
		if taken += int64(r.SnapshotMB) << 20; taken >= most {
			return errdefs.New(errdefs.LimitExceeded, "profile %q allows %s of disk, which your snapshots under way may fill", p.client.Profile, vm.FormatBytes(most)).
				WithHint("Try again when they are done.")
		}
	}
	return nil
}

// makeRoom purges the oldest deleted VMs that no longer fit in the quota.
func (p Profile) makeRoom(ctx context.Context, home store.Home) {
	retained, disposable := p.trash(home)
	if len(disposable) == 0 {
		return
	}
	var meter hostfs.Meter
	taken := spaceOf(&meter, home, slices.Concat(p.owned(home), retained))
	for _, deleted := range disposable {
		if taken += meter.Add(deleted.Dir); taken >= int64(p.Quota.DiskMB)<<20 {
			_ = deleted.Destroy(ctx) // a parallel call may be first, and the next one tries again
		}
	}
}
