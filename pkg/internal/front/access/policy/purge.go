package policy

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/quota"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file decides which of a caller's trash may be purged to make room in its disk quota.
// That happens only in a profile with a time to live, whose expired VMs would otherwise fill
// the quota and lock the caller out. The gate treats each such purge as a call of its own: the
// rules and the policy command judge it, and the audit trail records it.

// quotaPurgeArgs are what the policy command and the audit trail see of such a purge.
type quotaPurgeArgs struct {
	api.PurgeArgs
	// ForQuota is the operation that needs the room.
	ForQuota string `json:"for_quota" holds:"text"`
}

// purgeOf returns the call that would remove a thing to make room for cause.
func (p Profile) purgeOf(deleted quota.Deleted, cause op.Intent) op.Intent {
	args := quotaPurgeArgs{PurgeArgs: api.PurgeArgs{Name: deleted.ID, Confirm: true}, ForQuota: cause.Op.Name}
	purge := op.Intent{
		ID:       vm.NewID(),
		Op:       p.factsOf(api.VMPurge.Name()),
		Client:   cause.Client,
		Args:     op.Encode(args),
		Contents: op.ContentsOf[quotaPurgeArgs](),
		Needs:    op.Needs{VMs: []string{deleted.VMName}},
	}
	purge.Needs.AddTarget(op.TrashTarget, deleted.ID, deleted.ID)
	if deleted.HasSnapshots {
		purge.Needs.Imply(api.SnapshotDelete)
	}
	return purge
}

// mayPurge returns the tests with which package quota chooses what to purge for cause.
func (g Gate) mayPurge(ctx context.Context, p Profile, cause op.Intent) quota.Permission {
	return quota.Permission{
		ByRules:   func(deleted quota.Deleted) bool { return p.rulesAllowPurge(p.purgeOf(deleted, cause)) },
		ByCommand: func(deleted quota.Deleted) bool { return g.commandAllowsPurge(ctx, p, p.purgeOf(deleted, cause)) },
	}
}

// rulesAllowPurge reports whether no rule denies or asks about a purge. It needs no allow rule.
func (p Profile) rulesAllowPurge(purge op.Intent) bool {
	for _, operation := range append([]string{purge.Op.Name}, purge.Needs.Implies...) {
		if p.restriction(p.factsOf(operation), purge.Needs.VMs[0]) != allow {
			return false
		}
	}
	return true
}

// commandAllowsPurge takes "ask" for a refusal, since nobody has called for the purge.
func (g Gate) commandAllowsPurge(ctx context.Context, p Profile, purge op.Intent) bool {
	verdict, err := p.askCommand(ctx, g.Home.Dir, purge)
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

// makeRoom purges what the quota has chosen. It fails only if that cannot be recorded.
func (g Gate) makeRoom(ctx context.Context, p Profile, room quota.Room, cause op.Intent) error {
	for _, deleted := range room.Purges {
		purge := p.purgeOf(deleted, cause)
		if g.Recorder != nil {
			if err := g.Recorder.Begin(purge); err != nil {
				return err
			}
		}
		// A failure is only recorded. A parallel call may have been first, and the next tries again.
		outcome := deleted.Purge(ctx)
		if g.Recorder != nil {
			g.Recorder.End(purge, op.Result{}, outcome)
		}
	}
	return nil
}
