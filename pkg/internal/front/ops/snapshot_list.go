package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.SnapshotList, &definition[api.SnapshotListArgs, vmPlan[api.SnapshotListArgs], api.SnapshotListResult]{
		facts: op.Facts{
			Title: "List snapshots",
			Description: "List all of a VM's snapshots, oldest first, each with its time, whether it " +
				"holds memory, and the space that deleting it would free. vm_info shows only the latest. " +
				"Use the names with vm_revert and snapshot_delete, or as VM@SNAPSHOT in vm_run and " +
				"vm_clone.",
			Toolset:    op.Manage,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolveSnapshotList,
		run:     runSnapshotList,
	})
}

func resolveSnapshotList(
	_ context.Context, c *Call, args *api.SnapshotListArgs,
) (vmPlan[api.SnapshotListArgs], error) {
	plan, _, err := planOnVM(c, args, &args.Name)
	return plan, err
}

func runSnapshotList(
	_ context.Context, c *Call, plan vmPlan[api.SnapshotListArgs],
) (api.SnapshotListResult, error) {
	v, err := plan.vm.load(c)
	if err != nil {
		return api.SnapshotListResult{}, err
	}
	byAge := func(s api.SnapshotSummary) string { return op.TimeKey(s.Created, s.Snapshot) }
	page, next := op.Page(summarizeSnapshots(c.Home.Forecast(), v), plan.args.Paging, byAge)
	return api.SnapshotListResult{Name: v.Name, Snapshots: page, NextCursor: next}, nil
}
