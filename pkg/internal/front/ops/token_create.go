package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

func init() {
	register(api.TokenCreate, &definition[api.TokenArgs, plainPlan[api.TokenArgs], api.TokenResult]{
		facts: op.Facts{
			Toolset:   op.PeopleOnly,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToFrontUnlessChosen,
		},
		resolve: takeArgs[api.TokenArgs],
		run:     runTokenCreate,
	})
}

func runTokenCreate(ctx context.Context, c *Call, plan plainPlan[api.TokenArgs]) (api.TokenResult, error) {
	token := bearer.NewToken()
	if plan.args.E2B {
		token = bearer.NewE2BKey()
	}
	table := "http.tokens." + plan.args.Name
	// The hash comes first: a token that this replaces must never get the new profile.
	if err := config.Set(ctx, c.Home, table+".sha256", bearer.Hash(token)); err != nil {
		return api.TokenResult{}, err
	}
	if err := config.Set(ctx, c.Home, table+".profile", plan.args.Profile); err != nil {
		return api.TokenResult{}, err
	}
	return api.TokenResult{TokenArgs: plan.args, Token: token}, nil
}
