package quota

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Deleted is a VM, a snapshot, a state or a volume in the trash.
type Deleted struct {
	ID, VMName string
	// HasSnapshots says that it is a snapshot or a state, or a VM with some.
	HasSnapshots bool
	Purge        func(context.Context) error

	dir  string
	when time.Time
}

// Room is the part of the caller's trash that goes before a call runs.
type Room struct {
	Purges []Deleted
	// kept has the ids of the trash that may not go.
	kept map[string]bool
}

// Permission says what may be purged to make room.
type Permission struct {
	// ByRules is cheap, and is asked about all of the trash.
	ByRules func(Deleted) bool
	// ByCommand is asked only about what would go, and once about each.
	ByCommand func(Deleted) bool
}

// PlanRoom chooses the oldest part of the trash that no longer fits in the quota.
func (a Account) PlanRoom(intent op.Intent, mayPurge Permission) Room {
	room := Room{kept: map[string]bool{}}
	if !a.TrashGivesWay || !a.takesSpace(intent) {
		return room
	}
	owned := a.ownedVMs()
	trash := a.trash(owned)
	for _, deleted := range trash {
		room.kept[deleted.ID] = !mayPurge.ByRules(deleted)
	}

	// What the policy command refuses to purge takes room too, so something newer may have to
	// go in its place. Repeat until the command has agreed to all that was chosen.
	asked := map[string]bool{}
	for {
		room.Purges = a.overflow(owned, trash, room)
		keptMore := false
		for _, deleted := range room.Purges {
			if !asked[deleted.ID] && !mayPurge.ByCommand(deleted) {
				room.kept[deleted.ID] = true
				keptMore = true
			}
			asked[deleted.ID] = true
		}
		if !keptMore {
			return room
		}
	}
}

// isPurgeable reports whether something in the trash may be purged for the call, and so
// does not count against it.
func (a Account) isPurgeable(room Room, deleted Deleted) bool {
	return a.TrashGivesWay && !room.kept[deleted.ID]
}

// overflow returns the purgeable trash that does not fit in the quota. The latest is fitted
// first, so the oldest goes.
func (a Account) overflow(owned []*store.VM, trash []Deleted, room Room) []Deleted {
	if len(trash) == 0 {
		return nil
	}
	var purges []Deleted
	meter, taken := a.measure(owned, trash, room)
	for _, deleted := range trash {
		if !a.isPurgeable(room, deleted) {
			continue
		}
		taken += meter.Add(deleted.dir)
		if taken >= a.limitBytes() {
			purges = append(purges, deleted)
		}
	}
	return purges
}

// trash returns what the caller has in the trash, the latest first.
func (a Account) trash(owned []*store.VM) []Deleted {
	namesByID := map[string]string{}
	for _, v := range owned {
		namesByID[v.ID] = v.Name
	}
	var trash []Deleted
	items := a.Home.Items()
	for _, v := range a.Home.Trashed() {
		if v.Owner != a.Client.Owner() {
			continue
		}
		namesByID[v.ID] = v.Name
		hasItems := slices.ContainsFunc(items, func(item store.Item) bool { return item.VMID == v.ID })
		trash = append(trash, Deleted{
			ID:           v.ID,
			VMName:       v.Name,
			HasSnapshots: hasItems || len(v.Snapshots().Names()) > 0,
			Purge:        v.Destroy,
			dir:          v.Dir,
			when:         v.Deleted,
		})
	}
	for _, item := range items {
		name, isOwn := namesByID[item.VMID]
		if item.Kind == store.KeptChanges || item.Kind == store.DeletedVolume {
			name = item.Source.VM
			isOwn = item.Source.Owner == a.Client.Owner()
		}
		if isOwn {
			trash = append(trash, Deleted{
				ID:           item.ID,
				VMName:       name,
				HasSnapshots: item.VMID != "",
				Purge:        item.Purge,
				dir:          item.Dir(),
				when:         item.Deleted,
			})
		}
	}
	slices.SortFunc(trash, func(a, b Deleted) int { return b.when.Compare(a.when) })
	return trash
}
