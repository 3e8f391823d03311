package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.SnapshotRename, &definition[api.SnapshotRenameArgs, snapshotRenamePlan, api.SnapshotResult]{
		facts: op.Facts{
			Title: "Rename a snapshot",
			Description: "Give one of a VM's snapshots another name, for example to mark a snap-N " +
				"from vm_snapshot as worth keeping, or to keep a checkpoint for good. Its content and " +
				"the clones made from it do not change. A name that is taken is refused. Returns the " +
				"snapshot under its new name.",
			Toolset:   op.Manage,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToOwner,
		},
		resolve: resolveSnapshotRename,
		run:     runSnapshotRename,
	})
}

type snapshotRenamePlan = snapshotPlan[api.SnapshotRenameArgs]

func resolveSnapshotRename(
	_ context.Context, c *Call, args *api.SnapshotRenameArgs,
) (snapshotRenamePlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return snapshotRenamePlan{}, err
	}
	plan := snapshotRenamePlan{vmPlan: onVM}
	plan.snapshot = needSnapshot(&plan.Needs, v, args.Snapshot)
	return plan, nil
}

func runSnapshotRename(
	ctx context.Context, c *Call, plan snapshotRenamePlan,
) (api.SnapshotResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(_ *Call, v *store.VM) (api.SnapshotResult, error) {
		old, err := plan.snapshot.load(v)
		if err != nil {
			return api.SnapshotResult{}, err
		}
		if old.Err != nil {
			return api.SnapshotResult{}, old.Err
		}
		if err := checkNewSnapshotName(v, old, plan.args.NewName); err != nil {
			return api.SnapshotResult{}, err
		}
		if err := v.Snapshots().Rename(ctx, old, plan.args.NewName); err != nil {
			return api.SnapshotResult{}, err
		}
		renamed, err := v.Snapshots().Get(plan.args.NewName)
		if err != nil {
			return api.SnapshotResult{}, err
		}
		return api.SnapshotResult{Name: v.Name, SnapshotSummary: summarizeSnapshot(renamed)}, nil
	})
}

// checkNewSnapshotName holds a checkpoint to the limit on snapshots, since its new name makes it one.
func checkNewSnapshotName(v *store.VM, old store.Frozen, name string) error {
	if old.IsCheckpoint() {
		return machine.CheckCanSnapshot(v, v.CountOwnSnapshots(), name)
	}
	return v.CheckSnapshotName(name)
}
