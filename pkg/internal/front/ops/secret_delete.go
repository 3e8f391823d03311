package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

func init() {
	register(api.SecretDelete, &definition[api.SecretArg, plainPlan[api.SecretArg], api.SecretDeleteResult]{
		facts: op.Facts{
			Title:     "Delete a secret",
			Toolset:   op.PeopleOnly,
			Effect:    op.Destroy,
			AmountsTo: op.OnlyItself(),
			Reach:     op.StaysOutside,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToChosen,
		},
		resolve: takeArgs[api.SecretArg],
		run:     runSecretDelete,
	})
}

func runSecretDelete(
	_ context.Context, c *Call, plan plainPlan[api.SecretArg],
) (api.SecretDeleteResult, error) {
	name := plan.args.Name
	result := api.SecretDeleteResult{Name: name}
	for _, v := range c.VisibleVMs() {
		if slices.Contains(v.Config.Network.Secrets, name) {
			result.VMs = append(result.VMs, v.Name)
		}
	}
	return result, secret.NewStore(c.Home).Remove(name)
}
