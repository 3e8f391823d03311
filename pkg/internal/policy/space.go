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
	creates := len(intent.Needs.Creates) > 0 && !intent.Needs.Renames && intent.Op.Name != "vm_recover"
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

// disposable is a deleted VM that gives way when its owner needs the room.
type disposable struct {
	store.Trashed
	bytes int64
}

// measure returns the host space that the caller holds on to, and what it does
// not, the latest deletion first. Shared files count for the first that has them.
func (p Profile) measure(home store.Home) (kept int64, rest []disposable) {
	var meter hostfs.Meter
	// What they share with an image or a kernel would be there without them.
	meter.Add(home.Path("images"))
	meter.Add(home.Path("boot"))
	for _, v := range home.List() {
		if v.Owner == p.client.Owner() && v.Role == store.Kept {
			kept += meter.Add(v.Dir)
		}
	}
	trash := slices.DeleteFunc(home.Trashed(), func(t store.Trashed) bool { return t.Owner != p.client.Owner() })
	for _, deleted := range trash {
		if !p.disposesOf(deleted) {
			kept += meter.Add(deleted.Dir)
		}
	}
	for _, deleted := range trash {
		if p.disposesOf(deleted) {
			rest = append(rest, disposable{deleted, meter.Add(deleted.Dir)})
		}
	}
	return kept, rest
}

// disposesOf spares a caller whose VMs all expire from being locked out by them.
func (p Profile) disposesOf(deleted store.Trashed) bool {
	return p.TTL > 0 && p.restriction(op.Info{Name: "vm_purge", Effect: op.Destroy}, deleted.Name) == allow
}

// checkSpace counts the snapshots under way at their largest.
func (p Profile) checkSpace(home store.Home, held []reservation) error {
	taken, _ := p.measure(home)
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
	taken, rest := p.measure(home)
	for _, deleted := range rest {
		if taken += deleted.bytes; taken >= int64(p.Quota.DiskMB)<<20 {
			_ = deleted.Destroy(ctx) // a parallel call may be first, and the next one tries again
		}
	}
}
