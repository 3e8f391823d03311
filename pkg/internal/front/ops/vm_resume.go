package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMResume, &definition[api.ResumeArgs, vmPlan[api.ResumeArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Resume a VM",
			Description: "Let a VM carry on after vm_pause or vm_suspend, with its processes as they " +
				"were and its clock put right. Unlike vm_start it refuses a stopped VM. If a saved " +
				"memory no longer fits the host, the VM boots from its disk and the result says so. " +
				"Returns the VM's state.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolveResume,
		run:     runResume,
	})
}

func resolveResume(
	_ context.Context, c *Call, args *api.ResumeArgs,
) (vmPlan[api.ResumeArgs], error) {
	return planInGuest(c, args, &args.Name)
}

func runResume(ctx context.Context, c *Call, plan vmPlan[api.ResumeArgs]) (api.VMResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		if err := c.VMs.Resume(ctx, v); err != nil {
			return api.VMResult{}, err
		}
		return startedResult(v), nil
	})
}
