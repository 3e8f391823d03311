package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMStart, &definition[api.StartArgs, startPlan, api.VMResult]{
		facts: op.Facts{
			Title: "Start a VM",
			Description: "Start a VM made by vm_create or vm_clone, and return when vm_exec can be " +
				"called, or with a notice that the guest has no agent. A stopped or crashed VM boots " +
				"from its disk; a paused or suspended one carries on where it was; a running one is left " +
				"alone. A boot that fails returns the end of the console. Returns the VM's state.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.KeepsReplacedState,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveStart,
		run:     runStart,
	})
}

type startPlan struct {
	vmPlan[api.StartArgs]
	// reverts says that the call goes back to snapshot first. If there is none to go back
	// to, noSnapshot says so, once the caller is known to be allowed.
	reverts    bool
	snapshot   store.Frozen
	noSnapshot error
}

func resolveStart(_ context.Context, c *Call, args *api.StartArgs) (startPlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return startPlan{}, err
	}
	plan := startPlan{vmPlan: onVM}
	plan.Config = new(v.Config)

	// A suspended VM has a memory of its own to restore.
	plan.reverts = args.Restore && v.Status.State != api.StateSuspended
	if plan.reverts {
		plan.Imply(api.VMRevert)
		plan.Before = givenConfig(v.Record)
		needReplacedState(c, &plan.Needs, v, args.Purge)
		plan.snapshot, plan.noSnapshot = machine.FindSnapshot(v, "", true)
		if plan.noSnapshot == nil {
			plan.Config.Hardware = plan.snapshot.Config.Hardware
			plan.AddTarget(op.SnapshotTarget, plan.snapshot.Name, plan.snapshot.ID)
		}
	}
	if args.GUI {
		plan.Imply(api.VMView)
	}
	return plan, nil
}

func runStart(ctx context.Context, c *Call, plan startPlan) (api.VMResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		return plan.start(ctx, c, v)
	})
}

func (p startPlan) start(ctx context.Context, c *Call, v *store.VM) (api.VMResult, error) {
	state := v.Status.State
	if p.args.Restore && state.Live() {
		return api.VMResult{}, errdefs.New(api.CodeWrongState, "%s is %s already", v.Name, state).
			WithHint("Take it back to a snapshot with `mirage revert %s` (vm_revert).", v.Name)
	}
	var notices []string
	var err error
	reverts := p.reverts && state != api.StateSuspended
	if reverts {
		notices, err = p.revert(ctx, c, v)
		if err != nil {
			return api.VMResult{}, err
		}
	}

	err = machine.AwaitSlot(ctx, p.args.WaitForSlot, func() error {
		return c.VMs.Start(ctx, v, machine.StartOptions{GUI: p.args.GUI})
	})
	if reverts {
		notices, err = explainStartAfterRevert(v, notices, err)
	}
	if err != nil {
		return api.VMResult{}, err
	}
	if p.args.GUI && !v.Status.Window {
		notices = append(notices, viewInPlaceOfWindow(ctx, c, v.Name))
	}
	return startedResult(v, notices...), nil
}

func (p startPlan) revert(ctx context.Context, c *Call, v *store.VM) (notices []string, err error) {
	if p.noSnapshot != nil {
		return nil, p.noSnapshot
	}
	if err := p.snapshot.CheckUnchanged(); err != nil {
		return nil, err
	}
	notices = revertedVolumeNotices(c, v, p.snapshot)
	reverted, err := c.VMs.Revert(ctx, v, p.snapshot, machine.RevertOptions{Purge: !p.TrashesState})
	if err != nil {
		return nil, err
	}
	wentBack := notice.Remark("Went back to the snapshot " + p.snapshot.Name + ".")
	return slices.Concat([]string{wentBack}, checkpointNotices(p.snapshot), undoNotices(v, reverted), notices), nil
}
