package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.VMList, &definition[api.ListArgs, plainPlan[api.ListArgs], api.ListResult]{
		facts: op.Facts{
			Title: "List VMs",
			Description: "List the VMs in order of name, each with its state, size, source, labels, maker " +
				"and expiry. vm_info gives the details of one VM, and image_list what new ones can be " +
				"made from.",
			Toolset:    op.VM,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToAllForVMs,
			Idempotent: true,
		},
		resolve: takeArgs[api.ListArgs],
		run:     runList,
	})
}

func runList(_ context.Context, c *Call, plan plainPlan[api.ListArgs]) (api.ListResult, error) {
	if plan.args.Deleted {
		return op.PageOfVMs(plan.args.Filter(listTrash(c)), plan.args.Paging), nil
	}
	var all api.ListResult
	for _, v := range c.VisibleVMs() {
		if v.Lifetime.Autostart || !plan.args.Autostart {
			summary := summarize(v)
			summary.MadeBy = describeMaker(c, v)
			summary.Labels = v.Config.Labels
			all.VMs = append(all.VMs, summary)
		}
	}
	return op.PageOfVMs(plan.args.Filter(all), plan.args.Paging), nil
}

func listTrash(c *Call) api.ListResult {
	var all api.ListResult
	for _, deleted := range visibleTrash(c) {
		summary := summarize(deleted.VM)
		summary.MadeBy = describeMaker(c, deleted.VM)
		summary.Labels = deleted.Config.Labels
		summary.Deleted = deleted.Deleted
		summary.Expires = deleted.Deleted.Add(c.Settings.TrashRetention)
		all.VMs = append(all.VMs, summary)
	}
	forecast := c.Home.Forecast()
	for _, item := range visibleItems(c) {
		all.Items = append(all.Items, item.describe(c, forecast.Alone())...)
	}
	return all
}
