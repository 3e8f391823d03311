package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

func init() {
	register(api.SecretList, &definition[struct{}, plainPlan[struct{}], api.SecretListResult]{
		facts: op.Facts{
			Title:      "List the secrets",
			Toolset:    op.PeopleOnly,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: takeArgs[struct{}],
		run:     runSecretList,
	})
}

func runSecretList(_ context.Context, c *Call, _ plainPlan[struct{}]) (api.SecretListResult, error) {
	var result api.SecretListResult
	all, err := secret.NewStore(c.Home).List()
	for _, info := range all {
		result.Secrets = append(result.Secrets, api.Secret(info))
	}
	return result, err
}
