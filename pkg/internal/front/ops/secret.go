package ops

import (
	"context"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/secret"
)

// SecretSet stores a secret. The value comes as the call's input, because
// arguments are kept in the audit trail.
var SecretSet = &def[SecretSetArgs, secret.Info]{
	Info: op.Info{Name: "secret_set", Title: "Store a secret", Toolset: op.NoToolset, Effect: op.Change, Idempotent: true},
	Resolve: func(_ context.Context, _ *call, in *SecretSetArgs) (_ op.Needs, err error) {
		if err := secret.CheckName(in.Name); err != nil {
			return op.Needs{}, err
		}
		in.Hosts, err = secret.CheckHosts(in.Hosts)
		return op.Needs{}, err
	},
	Run: func(_ context.Context, c *call, in SecretSetArgs) (secret.Info, error) {
		var value []byte
		if c.Streams != nil && c.Streams.Stdin != nil {
			var err error
			if value, err = io.ReadAll(io.LimitReader(c.Streams.Stdin, 2*secret.MaxValueSize)); err != nil {
				return secret.Info{}, err
			}
		}
		return secrets(c).Set(in.Name, in.Hosts, value, in.Placeholder)
	},
}

// SecretSetArgs are the arguments of SecretSet.
type SecretSetArgs struct {
	SecretArg
	Hosts       []string `json:"hosts,omitempty" desc:"The hosts that may receive the value."`
	Placeholder *string  `json:"placeholder,omitempty" desc:"The form of the placeholder. Empty: the default. Left out: as it is."`
}

// SecretArg names a secret.
type SecretArg struct {
	Name string `json:"secret" desc:"Name of the secret."`
}

// SecretList describes the secrets, without their values.
var SecretList = &def[struct{}, SecretListResult]{
	Info: op.Info{Name: "secret_list", Title: "List the secrets", Toolset: op.NoToolset, Effect: op.Read, Idempotent: true},
	Run: func(_ context.Context, c *call, _ struct{}) (SecretListResult, error) {
		all, err := secrets(c).List()
		return SecretListResult{all}, err
	},
}

// SecretListResult is the result of SecretList.
type SecretListResult struct {
	Secrets []secret.Info `json:"secrets" desc:"The secrets, by name."`
}

// SecretDelete removes a secret, also from the VMs that run with it.
var SecretDelete = &def[SecretArg, SecretDeleteResult]{
	Info: op.Info{Name: "secret_delete", Title: "Delete a secret", Toolset: op.NoToolset, Effect: op.Destroy},
	Run: func(_ context.Context, c *call, in SecretArg) (SecretDeleteResult, error) {
		result := SecretDeleteResult{Name: in.Name}
		for _, v := range visibleVMs(c) {
			if slices.Contains(v.Config.Network.Secrets, in.Name) {
				result.VMs = append(result.VMs, v.Name)
			}
		}
		return result, secrets(c).Remove(in.Name)
	},
}

// SecretDeleteResult is the result of SecretDelete.
type SecretDeleteResult struct {
	Name string   `json:"name" desc:"The secret that was deleted."`
	VMs  []string `json:"vms" desc:"The VMs that are left with only its placeholder."`
}

func secrets(c *call) secret.Store { return secret.NewStore(c.Host.Home) }

// checkSecrets refuses the name of a secret that does not exist. A caller learns
// nothing here of the secrets that it may not use.
func checkSecrets(c *call, names []string) error {
	for _, name := range names {
		if c.Scope.HidesSecret != nil && c.Scope.HidesSecret(name) {
			continue
		}
		_, err := secrets(c).Get(name)
		if errdefs.Is(err, api.CodeNotFound) && c.Scope.HidesSecret != nil {
			return errdefs.From(err).WithHint("A person can add it with `mirage secret set %s --host HOST`.", name)
		} else if err != nil {
			return err
		}
	}
	return nil
}
