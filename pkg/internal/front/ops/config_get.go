package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

func init() {
	register(api.ConfigGet, &definition[api.ConfigGetArgs, plainPlan[api.ConfigGetArgs], api.ConfigResult]{
		facts: op.Facts{
			Title: "Read the host's settings",
			Description: "Read the host's settings: the default sizes and network of new VMs, cache " +
				"limits and retention times. Returns each with its value, default and meaning; " +
				"config_set changes one. For one VM's settings use vm_info. Permissions are not among " +
				"them: the resource mirage://workspace shows yours.",
			Toolset:    op.Manage,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFrontUnlessChosen,
			Idempotent: true,
		},
		resolve: resolveConfigGet,
		run:     runConfigGet,
	})
}

func resolveConfigGet(
	_ context.Context, c *Call, args *api.ConfigGetArgs,
) (plainPlan[api.ConfigGetArgs], error) {
	return plainPlan[api.ConfigGetArgs]{args: *args}, checkUnguarded(c, args.Key)
}

func runConfigGet(_ context.Context, c *Call, plan plainPlan[api.ConfigGetArgs]) (api.ConfigResult, error) {
	entries, err := visibleSettings(c, plan.args.Key)
	return describeSettings(entries), err
}

// visibleSettings returns a setting, or those of a table, without the ones for people only.
func visibleSettings(c *Call, key string) ([]config.Entry, error) {
	entries, err := c.Settings.Get(key)
	isGuarded := func(entry config.Entry) bool { return checkUnguarded(c, entry.Key) != nil }
	return slices.DeleteFunc(entries, isGuarded), err
}

func checkUnguarded(c *Call, key string) error {
	if !c.Client.IsPerson() && config.AffectsPermissions(key) {
		return errdefs.New(api.CodeDenied, "%s decides what callers may do, so it is for people only", key).
			WithHint("A person can use `mirage config`.")
	}
	return nil
}

func describeSettings(entries []config.Entry) api.ConfigResult {
	var result api.ConfigResult
	for _, entry := range entries {
		result.Settings = append(result.Settings, api.Setting(entry))
	}
	return result
}
