package policy

import (
	"context"
	"slices"
	"time"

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
	reverts := intent.Op.Name == "vm_revert" || slices.Contains(intent.Needs.Implies, "vm_revert")
	// A revert that purges keeps nothing, and must stay open to a caller who is out of room.
	reverts = reverts && !slices.Contains(intent.Needs.Implies, "vm_purge")
	return p.Quota.DiskMB > 0 && (creates || intent.Op.Name == "vm_snapshot" || reverts)
}

// snapshotMB is the most memory that the call saves.
func snapshotMB(home store.Home, intent op.Intent) int {
	if intent.Op.Name == "vm_snapshot" {
		if v, err := judgedVM(home, intent.Needs, intent.Needs.VMs[0]); err == nil {
			return v.Hardware().MemoryMB
		}
	}
	return 0
}

// deleted is a VM, a snapshot or a state in the trash.
type deleted struct {
	dir   string
	when  time.Time
	purge func(context.Context) error
}

// trash returns what the caller has in the trash, the latest first. The disposable part
// gives way, so that a caller whose VMs all expire is not locked out by it.
func (p Profile) trash(home store.Home, owned []*store.VM) (retained, disposable []deleted) {
	add := func(vmName string, thing deleted) {
		if p.TTL > 0 && p.restriction(op.Info{Name: "vm_purge", Effect: op.Destroy}, vmName) == allow {
			disposable = append(disposable, thing)
		} else {
			retained = append(retained, thing)
		}
	}
	names := map[string]string{}
	for _, v := range owned {
		names[v.ID] = v.Name
	}
	for _, v := range home.Trashed() {
		if v.Owner == p.client.Owner() {
			names[v.ID] = v.Name
			add(v.Name, deleted{v.Dir, v.Deleted, v.Destroy})
		}
	}
	for _, item := range home.Items() {
		if name, own := names[item.VMID]; own {
			add(name, deleted{item.Dir(), item.Deleted, item.Purge})
		}
	}
	slices.SortFunc(disposable, func(a, b deleted) int { return b.when.Compare(a.when) })
	return retained, disposable
}

// spaceOf returns the host space that the VMs and the trash add to meter. What they
// share with an image or a kernel would be there without them.
func spaceOf(meter *hostfs.Meter, home store.Home, vms []*store.VM, trash []deleted) (taken int64) {
	meter.Add(home.Path("images"))
	meter.Add(home.Path("boot"))
	for _, v := range vms {
		taken += meter.Add(v.Dir)
	}
	for _, thing := range trash {
		taken += meter.Add(thing.dir)
	}
	return taken
}

// checkSpace counts the snapshots under way at their largest.
func (p Profile) checkSpace(home store.Home, owned []*store.VM, held []reservation) error {
	retained, _ := p.trash(home, owned)
	taken := spaceOf(new(hostfs.Meter), home, owned, retained)
	most := int64(p.Quota.DiskMB) << 20
	if taken >= most {
		return errdefs.New(errdefs.LimitExceeded, "profile %q allows %s of disk, and your VMs take %s with their snapshots and the trash",
			p.client.Profile, vm.FormatBytes(most), vm.FormatBytes(taken)).
			WithHint("Free some with `mirage purge` (vm_purge), or with the purge of vm_delete, vm_revert or snapshot_delete.")
	}
	for _, r := range held {
		if taken += int64(r.SnapshotMB) << 20; taken >= most {
			return errdefs.New(errdefs.LimitExceeded, "profile %q allows %s of disk, which your snapshots under way may fill", p.client.Profile, vm.FormatBytes(most)).
				WithHint("Try again when they are done.")
		}
	}
	return nil
}

// makeRoom purges the oldest part of the trash that no longer fits in the quota.
func (p Profile) makeRoom(ctx context.Context, home store.Home) {
	owned := p.owned(home)
	retained, disposable := p.trash(home, owned)
	if len(disposable) == 0 {
		return
	}
	var meter hostfs.Meter
	taken := spaceOf(&meter, home, owned, retained)
	for _, thing := range disposable {
		taken += meter.Add(thing.dir)
		if taken >= int64(p.Quota.DiskMB)<<20 {
			_ = thing.purge(ctx) // a parallel call may be first, and the next one tries again
		}
	}
}
