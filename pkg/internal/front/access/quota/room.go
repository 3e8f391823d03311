package quota

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Deleted is a VM, a snapshot or a state in the trash.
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
	for _, thing := range trash {
		room.kept[thing.ID] = !mayPurge.ByRules(thing)
	}

	// What the command keeps takes room too, so that something newer may have to go.
	asked := map[string]bool{}
	for {
		room.Purges = a.overflow(owned, trash, room)
		keptMore := false
		for _, thing := range room.Purges {
			if !asked[thing.ID] && !mayPurge.ByCommand(thing) {
				room.kept[thing.ID] = true
				keptMore = true
			}
			asked[thing.ID] = true
		}
		if !keptMore {
			return room
		}
	}
}

// givesWay reports whether a thing in the trash does not count against the call.
func (a Account) givesWay(room Room, thing Deleted) bool {
	return a.TrashGivesWay && !room.kept[thing.ID]
}

// overflow fills the quota with the trash, the latest first, and returns what is left over.
func (a Account) overflow(owned []*store.VM, trash []Deleted, room Room) []Deleted {
	if len(trash) == 0 {
		return nil
	}
	var purges []Deleted
	meter, taken := a.measure(owned, trash, room)
	for _, thing := range trash {
		if !a.givesWay(room, thing) {
			continue
		}
		taken += meter.Add(thing.dir)
		if taken >= a.limitBytes() {
			purges = append(purges, thing)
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
		if name, isOwn := namesByID[item.VMID]; isOwn {
			trash = append(trash, Deleted{
				ID:           item.ID,
				VMName:       name,
				HasSnapshots: true,
				Purge:        item.Purge,
				dir:          item.Dir(),
				when:         item.Deleted,
			})
		}
	}
	slices.SortFunc(trash, func(a, b Deleted) int { return b.when.Compare(a.when) })
	return trash
}
