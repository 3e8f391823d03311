package ops

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

func init() {
	register(api.SecretSet, &definition[api.SecretSetArgs, plainPlan[api.SecretSetArgs], api.Secret]{
		facts: op.Facts{
			Title:      "Store a secret",
			Toolset:    op.PeopleOnly,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: resolveSecretSet,
		run:     runSecretSet,
	})
}

func resolveSecretSet(
	_ context.Context, _ *Call, args *api.SecretSetArgs,
) (plan plainPlan[api.SecretSetArgs], err error) {
	if err := secret.CheckName(args.Name); err != nil {
		return plan, err
	}
	args.Hosts, err = secret.CheckHosts(args.Hosts)
	plan.args = *args
	return plan, err
}

// runSecretSet takes the value from the call's input, since arguments reach the audit trail.
func runSecretSet(_ context.Context, c *Call, plan plainPlan[api.SecretSetArgs]) (api.Secret, error) {
	var value []byte
	if c.Streams.HasInput() {
		var err error
		value, err = io.ReadAll(io.LimitReader(c.Streams.Stdin, 2*secret.MaxValueSize))
		if err != nil {
			return api.Secret{}, err
		}
	}
	args := plan.args
	info, err := secret.NewStore(c.Home).Set(args.Name, args.Hosts, value, args.Placeholder)
	return api.Secret(info), err
}

// checkSecrets refuses the name of a secret that does not exist. A caller learns
// nothing here of the secrets that it may not use.
func checkSecrets(c *Call, names []string) error {
	hides := c.Scope.HidesSecret
	for _, name := range names {
		if hides != nil && hides(name) {
			continue
		}
		_, err := secret.NewStore(c.Home).Get(name)
		// The usual hint names the secrets that there are.
		if errdefs.Is(err, api.CodeNotFound) && hides != nil {
			return errdefs.From(err).
				WithHint("A person can add it with `mirage secret set %s --host HOST`.", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
