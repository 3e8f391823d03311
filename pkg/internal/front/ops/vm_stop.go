package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMStop, &definition[api.StopArgs, vmPlan[api.StopArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Stop a VM",
			Description: "Shut a VM down and free its memory. Its disk stays, so vm_start boots it " +
				"again; vm_delete removes it. Commands that run in it end, and a suspended VM is woken " +
				"to shut down. A guest that does not shut down in time has its power cut, and the result " +
				"says so. Stopping a stopped VM does nothing. Returns the VM's state.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveStop,
		run:     runStop,
	})
}

func resolveStop(_ context.Context, c *Call, args *api.StopArgs) (vmPlan[api.StopArgs], error) {
	plan, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	// A suspended guest is woken to shut down, with its network and mounts.
	if v.Status.State == api.StateSuspended && !args.Force {
		plan.Config = &v.Config
		plan.Imply(api.VMStart)
	}
	needLossByStop(c, &plan.Needs, v)
	return plan, nil
}

// needLossByStop adds to needs what it takes to stop the VM of a run, which destroys it.
func needLossByStop(c *Call, needs *op.Needs, v *store.VM) {
	if v.Role != store.Kept {
		needs.Imply(deletionOf(c, v, true)...)
		needs.AddRisks(lossOf(c, v.Owner, "the throw-away VM "+v.Name)...)
	}
}

func runStop(ctx context.Context, c *Call, plan vmPlan[api.StopArgs]) (api.VMResult, error) {
	force := plan.args.Force
	return inTurn(ctx, c, plan.vm, forcedIf(force), func(c *Call, v *store.VM) (api.VMResult, error) {
		notices, err := stopVM(ctx, c, v, force)
		return vmResult(v, notices...), err
	})
}

func stopVM(ctx context.Context, c *Call, v *store.VM, force bool) (notices []string, err error) {
	stopped, err := c.VMs.Stop(ctx, v, force)
	if err != nil {
		return nil, err
	}
	if stopped.PowerCut {
		notices = append(notices, "The guest did not shut down in time, so its power was cut.")
	}
	if stopped.MemoryDropped {
		notices = append(notices, "Its saved memory was dropped, so its programs did not shut down.")
	}
	if stopped.Killed {
		notices = append(notices, "Its supervisor did not answer, and was killed.")
	}
	if v.Role != store.Kept {
		v.Status = store.Status{
			State:  api.StateStopped,
			Reason: "it was the VM of a run, and has been destroyed",
		}
	}
	return notices, nil
}
