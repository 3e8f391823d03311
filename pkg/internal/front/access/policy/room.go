package policy

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// In a profile with a time to live the caller's trash gives way to its disk quota, so
// that a caller whose VMs all expire is not locked out. Each such purge is a call of
// vm_purge: the rules and the policy command judge it, and the audit trail has it.

// deleted is a VM, a snapshot or a state in the trash.
type deleted struct {
	id, vmName string
	dir        string
	when       time.Time
	// hasSnapshots says that it is a snapshot or a state, or a VM with some.
	hasSnapshots bool
	purge        func(context.Context) error
}

// trash returns what the caller has in the trash, the latest first.
func (p Profile) trash(home store.Home, owned []*store.VM) (trash []deleted) {
	names := map[string]string{}
	for _, v := range owned {
		names[v.ID] = v.Name
	}
	items := home.Items()
	for _, v := range home.Trashed() {
		if v.Owner != p.client.Owner() {
			continue
		}
		names[v.ID] = v.Name
		hasItems := slices.ContainsFunc(items, func(item store.Item) bool { return item.VMID == v.ID })
		trash = append(trash, deleted{
			id: v.ID, vmName: v.Name, dir: v.Dir, when: v.Deleted,
			hasSnapshots: hasItems || len(v.Snapshots().Names()) > 0, purge: v.Destroy,
		})
	}
	for _, item := range items {
		if name, own := names[item.VMID]; own {
			trash = append(trash, deleted{id: item.ID, vmName: name, dir: item.Dir(), when: item.Deleted, hasSnapshots: true, purge: item.Purge})
		}
	}
	slices.SortFunc(trash, func(a, b deleted) int { return b.when.Compare(a.when) })
	return trash
}

// quotaPurgeArgs are what the policy command and the audit trail see of such a purge.
type quotaPurgeArgs struct {
	Name    string `json:"name"`
	Confirm bool   `json:"confirm"`
	// ForQuota is the operation that needs the room.
	ForQuota string `json:"for_quota"`
}

// purgeOf returns the call of vm_purge that would remove a thing to make room for cause.
func purgeOf(thing deleted, cause op.Intent) op.Intent {
	args, _ := json.Marshal(quotaPurgeArgs{Name: thing.id, Confirm: true, ForQuota: cause.Op.Name}) // they are plain
	needs := op.Needs{VMs: []string{thing.vmName}, Targets: []op.Target{{Kind: op.TrashTarget, Name: thing.id, ID: thing.id}}}
	if thing.hasSnapshots {
		needs.Implies = []string{"snapshot_delete"}
	}
	return op.Intent{ID: vm.NewID(), Op: infoOf("vm_purge"), Client: cause.Client, Args: args, Needs: needs}
}

// rulesLetGo reports whether no rule denies or asks about a purge. It needs no allow rule.
func (p Profile) rulesLetGo(purge op.Intent) bool {
	for _, operation := range append([]string{purge.Op.Name}, purge.Needs.Implies...) {
		if p.restriction(infoOf(operation), purge.Needs.VMs[0]) != allow {
			return false
		}
	}
	return true
}

// room is the part of the caller's trash that goes before a call runs.
type room struct {
	purges []deleted
	// kept has the ids of the trash that may not go.
	kept map[string]bool
}

// givesWay reports whether a thing in the trash does not count against the call.
func (p Profile) givesWay(room room, thing deleted) bool { return p.TTL > 0 && !room.kept[thing.id] }

// planRoom chooses the oldest part of the trash that no longer fits in the quota.
func (g Gate) planRoom(ctx context.Context, p Profile, cause op.Intent) room {
	plan := room{kept: map[string]bool{}}
	if p.TTL == 0 || !p.takesSpace(cause) {
		return plan
	}
	owned := p.owned(g.Home)
	trash := p.trash(g.Home, owned)
	for _, thing := range trash {
		plan.kept[thing.id] = !p.rulesLetGo(purgeOf(thing, cause))
	}
	// What the command keeps takes room too, so that something newer may have to go.
	consulted := map[string]bool{}
	for settled := false; !settled; {
		plan.purges, settled = p.overflow(g.Home, owned, trash, plan), true
		for _, thing := range plan.purges {
			if !consulted[thing.id] && !g.commandLetsGo(ctx, p, purgeOf(thing, cause)) {
				plan.kept[thing.id], settled = true, false
			}
			consulted[thing.id] = true
		}
	}
	return plan
}

func (p Profile) overflow(home store.Home, owned []*store.VM, trash []deleted, plan room) (purges []deleted) {
	if len(trash) == 0 {
		return nil
	}
	meter, taken := p.spaceOf(home, owned, trash, plan)
	for _, thing := range trash {
		if !p.givesWay(plan, thing) {
			continue
		}
		taken += meter.Add(thing.dir)
		if taken >= int64(p.Quota.DiskMB)<<20 {
			purges = append(purges, thing)
		}
	}
	return purges
}

// commandLetsGo takes "ask" for a refusal, since nobody has called for the purge.
func (g Gate) commandLetsGo(ctx context.Context, p Profile, purge op.Intent) bool {
	verdict, err := p.consult(ctx, g.Home.Dir, purge)
	if verdict == allow {
		return true
	}
	if err == nil {
		err = p.refuse("has a policy command that wants a person to approve this purge")
	}
	if g.Recorder != nil {
		g.Recorder.End(purge, op.Result{}, err)
	}
	return false
}

// makeRoom purges what planRoom has chosen. It fails only if that cannot be recorded.
func (g Gate) makeRoom(ctx context.Context, plan room, cause op.Intent) error {
	for _, thing := range plan.purges {
		purge := purgeOf(thing, cause)
		if g.Recorder != nil {
			if err := g.Recorder.Begin(purge); err != nil {
				return err
			}
		}
		var outcome error
		if err := thing.purge(ctx); err != nil {
			outcome = errdefs.From(err) // a parallel call may be first, and the next one tries again
		}
		if g.Recorder != nil {
			g.Recorder.End(purge, op.Result{}, outcome)
		}
	}
	return nil
}
