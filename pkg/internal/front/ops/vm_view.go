package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
)

func init() {
	register(api.VMView, &definition[api.ViewArgs, plainPlan[api.ViewArgs], api.ViewResult]{
		facts: op.Facts{
			Title: "Let a person watch",
			Description: "Return the address of a web page on which a person at this host watches a " +
				"VM's screen live and can take over its keyboard and mouse, for a login, say. The page " +
				"also lists the VMs with their snapshots and logs. Give the address to the user and " +
				"nobody else: it holds a token with your own permissions. It lasts until no page has " +
				"been open for 30 minutes. To look yourself, use vm_screenshot.",
			Toolset:    op.Desktop,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveView,
		run:     runView,
	})
}

// resolveView plans no VM: the name only says what the page shows first, and the gate judges
// each thing that the page then does.
func resolveView(_ context.Context, c *Call, args *api.ViewArgs) (plainPlan[api.ViewArgs], error) {
	if args.Name == "" {
		return plainPlan[api.ViewArgs]{args: *args}, nil
	}
	onVM, _, err := planOnVM(c, args, &args.Name)
	plan := plainPlan[api.ViewArgs]{Needs: onVM.Needs, args: *args}
	// A page outlives the VM that it was opened for.
	if args.Stop && errdefs.Is(err, api.CodeNotFound) {
		plan.VMs = []string{args.Name}
		return plan, nil
	}
	return plan, err
}

func runView(ctx context.Context, c *Call, plan plainPlan[api.ViewArgs]) (api.ViewResult, error) {
	if plan.args.Stop {
		return api.ViewResult{}, viewer.In(c.Home).Stop(ctx, c.Client)
	}
	return showPage(ctx, c, plan.args.Name, plan.args.Open)
}

func showPage(ctx context.Context, c *Call, vmName string, open bool) (api.ViewResult, error) {
	url, err := viewer.In(c.Home).Ensure(ctx, c.Client)
	if err != nil {
		return api.ViewResult{}, err
	}
	if vmName != "" {
		url += "#" + vmName
	}
	return api.ViewResult{URL: url, Opened: open && viewer.OpenBrowser(ctx, url)}, nil
}

// viewInPlaceOfWindow shows a VM that has just started, and returns a notice that says
// where. The VM runs either way, so a failure is only a notice too.
func viewInPlaceOfWindow(ctx context.Context, c *Call, vmName string) string {
	shown, err := showPage(ctx, c, vmName, true)
	if err != nil {
		return "Its screen cannot be shown: " + err.Error()
	}
	return "Its screen is at " + shown.URL
}
