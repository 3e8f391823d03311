package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.SnapshotDelete, &definition[api.SnapshotDeleteArgs, snapshotDeletePlan, api.SnapshotResult]{
		facts: op.Facts{
			Title: "Delete a snapshot",
			Description: "Move one snapshot to the trash, from which vm_recover brings it back. With " +
				"purge it is gone for good, which frees the space that nothing else uses. The VM, its " +
				"other snapshots and every clone made from it are unharmed. Returns what was removed, or " +
				"with dry_run would be.",
			Toolset:    op.Manage,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolveSnapshotDelete,
		run:     runSnapshotDelete,
	})
}

type snapshotDeletePlan struct {
	snapshotPlan[api.SnapshotDeleteArgs]
	// forGood says that the snapshot does not go to the trash.
	forGood bool
}

func resolveSnapshotDelete(
	_ context.Context, c *Call, args *api.SnapshotDeleteArgs,
) (snapshotDeletePlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return snapshotDeletePlan{}, err
	}
	plan := snapshotDeletePlan{forGood: skipsTrash(c, args.Purge)}
	plan.vmPlan = onVM
	plan.snapshot = needSnapshot(&plan.Needs, v, args.Snapshot)
	if plan.forGood && !args.DryRun {
		needPurge(c, &plan.Needs, v.Owner, "the snapshot "+v.Name+"@"+args.Snapshot)
	}
	return plan, nil
}

func runSnapshotDelete(
	ctx context.Context, c *Call, plan snapshotDeletePlan,
) (api.SnapshotResult, error) {
	how := inOrder.unlessDryRun(plan.args.DryRun)
	return inTurn(ctx, c, plan.vm, how, func(c *Call, v *store.VM) (api.SnapshotResult, error) {
		snapshot, err := plan.snapshot.load(v)
		if err != nil {
			return api.SnapshotResult{}, err
		}
		result := api.SnapshotResult{
			Name:            v.Name,
			SnapshotSummary: summarizeSnapshot(c.Home.Forecast(), snapshot),
			DryRun:          plan.args.DryRun,
		}
		if plan.args.DryRun {
			return result, nil
		}
		item, err := c.VMs.RemoveSnapshot(ctx, v, snapshot, plan.forGood)
		if err != nil {
			return api.SnapshotResult{}, err
		}
		result.TrashID = item.ID
		return result, nil
	})
}
