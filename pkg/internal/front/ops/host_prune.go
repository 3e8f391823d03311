package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.HostPrune, &definition[api.PruneArgs, plainPlan[api.PruneArgs], api.PruneResult]{
		facts: op.Facts{
			Title: "Clear leftovers",
			Description: "Remove what crashes have left and what has outlived its retention, as " +
				"host_info reports it, and the build cache. With all it also drops the warm templates and the memory cache, " +
				"which are made again when needed. It never touches a VM, a snapshot or an image. " +
				"Returns what was removed, or would be.",
			Toolset:        op.Manage,
			Effect:         op.Destroy,
			AmountsTo:      op.OnlyItself(),
			Reach:          op.StaysOutside,
			Sandbox:        op.NotInSandbox,
			Cost:           op.Free,
			Route:          op.ToChosen,
			Idempotent:     true,
			ReportsGarbage: true,
		},
		resolve: takeArgs[api.PruneArgs],
		run:     runHostPrune,
	})
}

// runHostPrune goes on after a failure, so that it frees what it can.
func runHostPrune(ctx context.Context, c *Call, plan plainPlan[api.PruneArgs]) (api.PruneResult, error) {
	garbage := c.Sweeper.Garbage()
	if plan.args.All {
		for _, template := range c.Home.Templates().List() {
			garbage = append(garbage, store.Garbage{Kind: "warm template", Path: template.Dir})
		}
		// MemoryCache has again what the sweep has found of it.
		garbage = slices.DeleteFunc(garbage, func(item store.Garbage) bool { return item.IsCache })
		garbage = append(garbage, c.Home.MemoryCache()...)
	}
	garbage = append(garbage, c.Home.BuildCache().Items()...)
	result := api.PruneResult{Bytes: c.Home.Forecast().OfGarbage(garbage), DryRun: plan.args.DryRun}
	for _, item := range garbage {
		result.Removed = append(result.Removed, api.Leftover{Kind: item.Kind, Path: item.Path})
	}
	if plan.args.DryRun {
		return result, nil
	}

	if plan.args.All {
		c.Warm.DropCaches(ctx)
	}
	var failures []error
	for _, item := range garbage {
		failures = append(failures, item.Clear(ctx))
	}
	c.Home.TidyCrashed(ctx)
	return result, errors.Join(failures...)
}
