package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMAutologin, &definition[api.AutologinArgs, vmPlan[api.AutologinArgs], api.VMResult]{
		facts: op.Facts{
			Title: "Boot macOS to its desktop",
			Description: "Have a macOS VM log its administrator in at every boot, with screen lock and " +
				"sleep off, so that vm_screenshot and vm_input work and vm_exec with user console can " +
				"open apps. Call it once, after vm_prep; clones inherit it. A running VM that is not " +
				"logged in is restarted, and a stopped one is booted twice and left stopped. It takes " +
				"minutes, and returns a job.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMExec),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveAutologin,
		run:     runAutologin,
	})
}

func resolveAutologin(
	_ context.Context, c *Call, args *api.AutologinArgs,
) (vmPlan[api.AutologinArgs], error) {
	plan, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	plan.Config = &v.Config
	plan.Imply(api.VMStop, api.VMStart)
	return plan, nil
}

func runAutologin(
	ctx context.Context, c *Call, plan vmPlan[api.AutologinArgs],
) (api.VMResult, error) {
	return inTurn(ctx, c, plan.vm, inOrder, func(c *Call, v *store.VM) (api.VMResult, error) {
		// The operation is about this one system, and no fact that others could share.
		if v.Err == nil && v.Config.OS != api.MacOS {
			return api.VMResult{}, errdefs.New(api.CodeUnsupported, "%s is not a macOS guest", v.Name).
				WithHint("Other systems set that up in their own display manager, " +
					"which `mirage exec` (vm_exec) can configure.")
		}
		if err := c.Prep.Autologin(ctx, v); err != nil {
			return api.VMResult{}, err
		}
		return vmResult(v), nil
	})
}
