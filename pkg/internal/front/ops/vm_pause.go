package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMPause, &definition[api.PauseArgs, vmPlan[api.PauseArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Pause a VM",
			Description: "Halt a running VM's processors, once it has flushed its caches. It keeps " +
				"its memory on the host but uses no CPU, and commands in it stand still until vm_resume. " +
				"To free the memory too, use vm_suspend. Returns the VM's state.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolvePause,
		run:     runPause,
	})
}

func resolvePause(_ context.Context, c *Call, args *api.PauseArgs) (vmPlan[api.PauseArgs], error) {
	plan, _, err := planOnVM(c, args, &args.Name)
	return plan, err
}

func runPause(ctx context.Context, c *Call, plan vmPlan[api.PauseArgs]) (api.VMResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		if err := c.VMs.Pause(ctx, v); err != nil {
			return api.VMResult{}, err
		}
		return vmResult(v, unsyncedNotices(v.Files)...), nil
	})
}
