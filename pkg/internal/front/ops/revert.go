package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Revert is vm_revert.
var Revert = &def[RevertArgs, RevertResult]{
	Info: op.Info{
		Name: "vm_revert", Title: "Revert to a snapshot", Toolset: op.VM, Effect: op.Destroy,
		Description: "Put a VM back to a snapshot from vm_snapshot. Jobs that began since end, those in the snapshot run again, and the state that it replaces goes to the trash, from " +
			"which undo brings it back; all snapshots stay. A running VM runs again afterwards, with the snapshot's processes if it has them. " +
			"Network rules and mounts stay as they are now. To use both states, call vm_clone with VM@SNAPSHOT instead. Returns the VM's state.",
	},
	Resolve: resolveRevert,
	Run:     revert,
}

// RevertArgs are the arguments of vm_revert.
type RevertArgs struct {
	Name     string `json:"name" desc:"The VM to take back, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"The snapshot to go back to, from vm_info. Default: the latest." pattern:"name"`
	Undo     bool   `json:"undo,omitempty" desc:"Go back to the state that the last revert replaced."`
	DryRun   bool   `json:"dry_run,omitempty" desc:"Only report the snapshot, its age and the jobs that would end."`
	PurgeArg

	target store.Frozen
	// undone is the item that holds the target of an undo.
	undone store.Item
}

// RevertResult is the result of vm_revert.
type RevertResult struct {
	Changed
	Snapshot     string   `json:"snapshot" desc:"The snapshot that it went back to."`
	AgeS         int64    `json:"age_s" desc:"Seconds since the snapshot was taken."`
	JobsEnded    []string `json:"jobs_ended,omitempty" desc:"Running jobs that the snapshot lacks, and that end."`
	JobsRestored []string `json:"jobs_restored,omitempty" desc:"Ended jobs that the snapshot has, and that run again."`
	TrashID      string   `json:"trash_id,omitempty" desc:"Id in the trash of the state that was replaced."`
	DryRun       bool     `json:"dry_run" desc:"Whether nothing was changed."`
}

func resolveRevert(_ context.Context, c *call, in *RevertArgs) (op.Needs, error) {
	v, needs, err := resolveVM(c, &in.Name)
	if err != nil {
		return needs, err
	}
	if err := in.findTarget(v); err != nil {
		return needs, err
	}
	if err := pinSnapshot(c, in.target); err != nil {
		return needs, err
	}
	if v.Status.State.Live() && !in.DryRun {
		needs.Implies = []string{"vm_stop", "vm_start"}
	}
	config := v.Config
	config.Hardware = in.target.Config.Hardware
	needs.Config, needs.Before = &config, given(v.Record)
	if !in.DryRun {
		in.needLoss(c, &needs, v.Owner, presentStateOf(v))
	}
	return needs, nil
}

func presentStateOf(v *store.VM) string { return "the present state of the VM " + v.Name }

func (a *RevertArgs) findTarget(v *store.VM) (err error) {
	if !a.Undo {
		a.target, err = machine.FindSnapshot(v, a.Snapshot, false)
		a.Snapshot = a.target.Name
		return err
	}
	if a.Snapshot != "" {
		return errdefs.New(api.CodeInvalidArgument, "an undo takes no snapshot").WithHint("Leave one of the two out.")
	}
	if a.undone, err = machine.LastReplacedState(v); err != nil {
		return err
	}
	a.target, err = a.undone.Bundle()
	return err
}

func revert(ctx context.Context, c *call, in RevertArgs) (RevertResult, error) {
	v, err := findVM(c, in.Name)
	if err != nil {
		return RevertResult{}, err
	}
	result := RevertResult{
		Snapshot:     in.target.Name,
		AgeS:         int64(time.Since(in.target.Created).Seconds()),
		JobsEnded:    machine.JobsEndedBy(v, in.target),
		JobsRestored: machine.JobsRevivedBy(v, in.target),
		DryRun:       in.DryRun,
	}
	notices := sharedFolders(v.Config)
	if in.DryRun {
		result.Changed = started(v, notices...)
		return result, nil
	}

	if err := in.target.CheckUnchanged(); err != nil {
		return result, err
	}
	wasLive := v.Status.State.Live()
	reverted, err := c.Host.Revert(ctx, v, in.target, skipsTrash(c, in.Purge))
	if err != nil {
		return result, err
	}
	if in.Undo {
		_ = in.undone.Purge(ctx) // the VM has it now, and it would go with its time anyway
		notices = append(notices, "That is the state of "+in.undone.Deleted.Format(time.RFC3339)+".")
	}
	if wasLive {
		notices, err = revertStands(v, notices, c.Host.Start(ctx, v, machine.StartOptions{}))
	}
	result.Changed = started(v, slices.Concat(undoNotices(v, reverted), notices)...)
	result.TrashID = reverted.Trash.ID
	return result, err
}

func undoNotices(v *store.VM, reverted machine.Reverted) []string {
	if reverted.Trash.ID == "" {
		return reverted.Notices
	}
	return append(reverted.Notices, fmt.Sprintf("`mirage revert %s --undo` (vm_revert with undo) brings back the state that this replaced.", v.Name))
}
