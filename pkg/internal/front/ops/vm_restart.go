package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMRestart, &definition[api.RestartArgs, vmPlan[api.RestartArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Restart a VM",
			Description: "Shut a VM down and boot it again from its disk, as vm_stop and vm_start " +
				"would. Use it when the guest hangs, or to apply hardware changes from vm_configure. " +
				"Running commands end. Returns the VM's state when vm_exec can be called.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMStop, api.VMStart),
			Reach:      op.UsesSettings,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
		},
		resolve: resolveRestart,
		run:     runRestart,
	})
}

func resolveRestart(
	_ context.Context, c *Call, args *api.RestartArgs,
) (vmPlan[api.RestartArgs], error) {
	plan, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	plan.Config = &v.Config
	// These are in AmountsTo as well. Here they also reach an approval and a policy command.
	plan.Imply(api.VMStop, api.VMStart)
	needLossByStop(c, &plan.Needs, v)
	return plan, nil
}

func runRestart(ctx context.Context, c *Call, plan vmPlan[api.RestartArgs]) (api.VMResult, error) {
	force := plan.args.Force
	return inTurn(ctx, c, plan.vm, forcedIf(force), func(c *Call, v *store.VM) (api.VMResult, error) {
		notices, err := stopVM(ctx, c, v, force)
		if err != nil {
			return api.VMResult{}, err
		}
		if err := c.VMs.Start(ctx, v, machine.StartOptions{}); err != nil {
			return api.VMResult{}, err
		}
		return startedResult(v, notices...), nil
	})
}
