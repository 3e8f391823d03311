package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMSuspend, &definition[api.SuspendArgs, vmPlan[api.SuspendArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Suspend a VM",
			Description: "Save a running VM's memory to disk and free all that it held on the host. " +
				"Its processes carry on after vm_resume or the next vm_exec, even if the host has " +
				"restarted, and so do its jobs. vm_pause is quicker but keeps the memory. Returns the " +
				"VM's state.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMStop),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolveSuspend,
		run:     runSuspend,
	})
}

func resolveSuspend(
	_ context.Context, c *Call, args *api.SuspendArgs,
) (vmPlan[api.SuspendArgs], error) {
	plan, _, err := planOnVM(c, args, &args.Name)
	return plan, err
}

func runSuspend(ctx context.Context, c *Call, plan vmPlan[api.SuspendArgs]) (api.VMResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		if err := c.VMs.Suspend(ctx, v); err != nil {
			return api.VMResult{}, err
		}
		return vmResult(v, unsyncedNotices(v.Files)...), nil
	})
}
