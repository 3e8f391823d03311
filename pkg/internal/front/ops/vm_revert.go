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

func init() {
	register(api.VMRevert, &definition[api.RevertArgs, revertPlan, api.RevertResult]{
		facts: op.Facts{
			Title: "Revert to a snapshot",
			Description: "Put a VM back to a snapshot from vm_snapshot. Jobs that began since end, those " +
				"in the snapshot run again, and the state that it replaces goes to the trash, from which " +
				"undo brings it back; all snapshots stay. A running VM runs again afterwards, with the " +
				"snapshot's processes if it has them. Network rules and mounts stay as they are now. For " +
				"both states, vm_clone VM@SNAPSHOT.",
			Toolset:   op.VM,
			Effect:    op.Destroy,
			AmountsTo: op.OnlyItself(),
			Reach:     op.UsesSettings,
			Sandbox:   op.InSandbox,
			Cost:      op.KeepsReplacedState,
			Route:     op.ToOwner,
			Unlisted:  []string{"force"},
		},
		resolve: resolveRevert,
		run:     runRevert,
	})
}

type revertPlan struct {
	vmPlan[api.RevertArgs]
	target store.Frozen
	// undone is the item of the trash that holds the target of an undo.
	undone store.Item
}

func resolveRevert(_ context.Context, c *Call, args *api.RevertArgs) (revertPlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return revertPlan{}, err
	}
	plan := revertPlan{vmPlan: onVM}
	if err := plan.findTarget(v); err != nil {
		if v.Role != store.Kept {
			err = errdefs.From(err).WithHint("The VM of a run has no snapshots. %s", machine.InsteadOfSnapshots(v))
		}
		return plan, err
	}
	if !args.Undo {
		args.Snapshot = plan.target.Name
	}
	plan.AddTarget(op.SnapshotTarget, plan.target.Name, plan.target.ID)
	plan.Before = givenConfig(v.Record)
	plan.Config = new(v.Config)
	plan.Config.Hardware = plan.target.Config.Hardware
	if args.DryRun {
		return plan, nil
	}
	if v.Status.State.Live() {
		plan.Imply(api.VMStop, api.VMStart)
	}
	needReplacedState(c, &plan.Needs, v, args.Purge)
	return plan, nil
}

func (p *revertPlan) findTarget(v *store.VM) (err error) {
	if !p.args.Undo {
		p.target, err = machine.FindSnapshot(v, p.args.Snapshot, false)
		return err
	}
	if p.args.Snapshot != "" {
		return errdefs.New(api.CodeInvalidArgument, "an undo takes no snapshot").
			WithHint("Leave one of the two out.")
	}
	p.undone, err = machine.LastReplacedState(v)
	if err != nil {
		return err
	}
	p.target, err = p.undone.Bundle()
	return err
}

func runRevert(ctx context.Context, c *Call, plan revertPlan) (api.RevertResult, error) {
	how := byForceIfStuck.unlessDryRun(plan.args.DryRun)
	return inTurn(ctx, c, plan.vm, how, func(c *Call, v *store.VM) (api.RevertResult, error) {
		return plan.revert(ctx, c, v)
	})
}

func (p revertPlan) revert(ctx context.Context, c *Call, v *store.VM) (api.RevertResult, error) {
	result := api.RevertResult{
		Snapshot:     p.target.Name,
		AgeS:         int64(time.Since(p.target.Created).Seconds()),
		JobsEnded:    machine.JobsEndedBy(v, p.target),
		JobsRestored: machine.JobsRevivedBy(v, p.target),
		DryRun:       p.args.DryRun,
	}
	notices := slices.Concat(
		checkpointNotices(p.target),
		sharedFolderNotices(v.Config),
		revertedVolumeNotices(c, v, p.target),
	)
	if p.args.DryRun {
		result.VMResult = startedResult(v, notices...)
		return result, v.CheckVolumesRevert(p.target, p.args.Force)
	}

	if err := p.target.CheckUnchanged(); err != nil {
		return result, err
	}
	wasLive := v.Status.State.Live()
	options := machine.RevertOptions{Purge: !p.TrashesState, Force: p.args.Force}
	reverted, err := c.VMs.Revert(ctx, v, p.target, options)
	if err != nil {
		return result, err
	}
	if p.args.Undo {
		_ = p.undone.Purge(ctx) // the VM has that state now, and the item would expire anyway
		notices = append(notices, "That is the state of "+p.undone.Deleted.Format(time.RFC3339)+".")
	}
	if wasLive {
		startErr := c.VMs.Start(ctx, v, machine.StartOptions{})
		notices, err = explainStartAfterRevert(v, notices, startErr)
		if err != nil {
			return result, err
		}
	}
	result.VMResult = startedResult(v, slices.Concat(undoNotices(v, reverted), notices)...)
	result.TrashID = reverted.Trash.ID
	return result, nil
}

// explainStartAfterRevert takes the outcome of the start that follows a revert. If a forced
// operation has come between the two, the revert has still happened. So the call succeeds,
// with a notice of why the VM does not run.
func explainStartAfterRevert(v *store.VM, notices []string, startErr error) ([]string, error) {
	overtaken := v.CheckTurn()
	if startErr == nil || overtaken == nil {
		return notices, startErr
	}
	if v.Reload() != nil {
		return notices, overtaken
	}
	why := "It does not run, because " + overtaken.Error() + " once it had been reverted."
	return append(notices, why), nil
}

func undoNotices(v *store.VM, reverted machine.Reverted) []string {
	if reverted.Trash.ID == "" {
		return reverted.Notices
	}
	return append(reverted.Notices, fmt.Sprintf(
		"`mirage revert %s --undo` (vm_revert with undo) brings back the state that this replaced.", v.Name))
}
