package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMSync, &definition[api.SyncArgs, syncPlan, api.MergeResult]{
		facts: op.Facts{
			Title: "Bring the host's changes into a workspace",
			Description: "Send what has changed in the host's folder since to the VM's workspace, with " +
				"new commits. The guest's own edits are kept. If both changed the same lines, nothing " +
				"changes and the error names the files. The other way is vm_apply.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.FileCopy, api.FileWrite),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveSync,
		run:     runSync,
		changes: func(plan syncPlan) guestChange { return changeOfFile(plan.vm, plan.record.Guest, plan.args.DryRun) },
		relay:   relayUnsupported[api.SyncArgs],
	})
}

type syncPlan struct {
	vmPlan[api.SyncArgs]
	record vm.Workspace
}

func resolveSync(_ context.Context, c *Call, args *api.SyncArgs) (plan syncPlan, err error) {
	plan.vmPlan, err = planInGuest(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	v, err := plan.vm.load(c)
	if err != nil {
		return plan, err
	}
	if v.Workspace == nil {
		return plan, errNoWorkspace(v.Name)
	}
	plan.record = *v.Workspace
	plan.WorkspaceReads = []string{plan.record.Host}
	return plan, nil
}

func runSync(ctx context.Context, c *Call, plan syncPlan) (api.MergeResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, _ *store.VM) (api.MergeResult, error) {
		return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.MergeResult, error) {
			return plan.sync(ctx, c, guest)
		})
	})
}

func (p syncPlan) sync(ctx context.Context, c *Call, guest *machine.Guest) (api.MergeResult, error) {
	v := guest.VM
	if err := checkSameWorkspace(p.record, v.Workspace); err != nil {
		return api.MergeResult{}, err
	}
	if err := checkSteady(c, p.record.Host); err != nil {
		return api.MergeResult{}, err
	}
	opened, err := openWorkspace(c, *v.Workspace, v.Dir, v.Config)
	if err != nil {
		return api.MergeResult{}, err
	}
	defer opened.Close()
	outcome, err := opened.Sync(ctx, guest.Client, v, workspace.SyncOptions{DryRun: p.args.DryRun, Force: p.args.Force})
	if err != nil {
		return api.MergeResult{}, err
	}
	return describeMerge(c, p.record.Guest, outcome, p.args.DryRun)
}
