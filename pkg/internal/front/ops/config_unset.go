package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

func init() {
	register(api.ConfigUnset, &definition[api.ConfigUnsetArgs, plainPlan[api.ConfigUnsetArgs], api.ConfigUnsetArgs]{
		facts: op.Facts{
			Toolset:   op.PeopleOnly,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToFrontUnlessChosen,
		},
		resolve: takeArgs[api.ConfigUnsetArgs],
		run:     runConfigUnset,
	})
}

func runConfigUnset(
	ctx context.Context, c *Call, plan plainPlan[api.ConfigUnsetArgs],
) (api.ConfigUnsetArgs, error) {
	return plan.args, config.Unset(ctx, c.Home, plan.args.Key)
}
