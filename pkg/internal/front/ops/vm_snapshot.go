package ops

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMSnapshot, &definition[api.SnapshotArgs, vmPlan[api.SnapshotArgs], api.SnapshotResult]{
		facts: op.Facts{
			Title: "Take a snapshot",
			Description: "Keep a VM's present state under a name: its disk, and if it runs its memory " +
				"too, from one brief pause. Take one before a risky step, then go back with vm_revert. " +
				"VM@SNAPSHOT is also a source for vm_run and vm_clone, which makes a prepared environment " +
				"start at once. Mounted host folders are not included. vm_info lists a VM's snapshots. " +
				"Returns its name.",
			Toolset:   op.VM,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.InSandbox,
			Cost:      op.KeepsMemory,
			Route:     op.ToOwner,
		},
		resolve: resolveSnapshot,
		run:     runSnapshot,
	})
}

func resolveSnapshot(
	_ context.Context, c *Call, args *api.SnapshotArgs,
) (vmPlan[api.SnapshotArgs], error) {
	plan, _, err := planOnVM(c, args, &args.Name)
	return plan, err
}

func runSnapshot(
	ctx context.Context, c *Call, plan vmPlan[api.SnapshotArgs],
) (api.SnapshotResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.SnapshotResult, error) {
		snapshot, pause, err := c.VMs.Snapshot(ctx, v, plan.args.Snapshot)
		if err != nil {
			return api.SnapshotResult{}, err
		}
		return api.SnapshotResult{
			Name:            v.Name,
			SnapshotSummary: summarizeSnapshot(c.Home.Forecast(), snapshot),
			PauseMS:         milliseconds(pause),
			Notices: slices.Concat(
				unsyncedNotices(snapshot.Files), machine.PauseNotices(pause), sharedFolderNotices(v.Config)),
		}, nil
	})
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
