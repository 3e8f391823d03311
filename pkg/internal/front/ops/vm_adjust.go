package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMAdjust, &definition[api.AdjustArgs, adjustPlan, api.VMResult]{
		facts: op.Facts{
			Title: "Adjust one's own VM",
			Description: "Renew the lease of a VM that the caller made, change its network, or suspend it. " +
				"It serves the faces whose users expect that of a sandbox.",
			Toolset:   op.PeopleOnly,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.UsesSettings,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToOwner,
			// Whoever may make a VM may choose its network, and when it is suspended or deleted.
			JudgedAs: api.VMCreate.Name(),
		},
		resolve: resolveAdjust,
		run:     runAdjust,
	})
}

// adjustPlan leaves the network to vm_configure's own plan.
type adjustPlan struct {
	configurePlan
	adjust api.AdjustArgs
}

func resolveAdjust(ctx context.Context, c *Call, args *api.AdjustArgs) (adjustPlan, error) {
	configure := api.ConfigureArgs{Name: args.Name, MachineArgs: api.MachineArgs{Net: args.Net, Allow: args.Allow}}
	configuring, err := resolveConfigure(ctx, c, &configure)
	if err != nil {
		return adjustPlan{}, err
	}
	args.Name = configure.Name
	plan := adjustPlan{configurePlan: configuring, adjust: *args}
	v, err := plan.vm.load(c)
	if err != nil {
		return plan, err
	}
	if v.Owner != c.Client.Owner() || v.Role != store.Kept {
		return plan, errdefs.New(api.CodeDenied, "%s is not a VM that you created", v.Name).
			WithHint("Change it with `mirage set` (vm_configure).")
	}
	needLease(&plan.Needs, args.LeaseArgs, deletionOf(c, v, false))
	if plan.settings.changesNetwork() {
		plan.Imply(api.VMConfigure)
	}
	if args.Suspend {
		plan.Imply(api.VMSuspend, api.VMStop)
	}
	return plan, nil
}

func runAdjust(ctx context.Context, c *Call, plan adjustPlan) (api.VMResult, error) {
	lease, err := newLease(c, plan.adjust.LeaseArgs)
	if err != nil {
		return api.VMResult{}, err
	}
	if plan.settings.changesNetwork() {
		if _, err := runConfigure(ctx, c, plan.configurePlan); err != nil {
			return api.VMResult{}, err
		}
	}
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		if lease.Seconds > 0 {
			lease.Begin()
			if err := c.VMs.Reconfigure(ctx, v, func(r *store.Record) { r.Lifetime.Lease = lease }); err != nil {
				return api.VMResult{}, err
			}
		}
		if plan.adjust.Suspend {
			if err := c.VMs.Suspend(ctx, v); err != nil {
				return api.VMResult{}, err
			}
		}
		return vmResult(v), nil
	})
}
