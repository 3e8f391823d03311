package ops

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/tomledit"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ConfigSet, &definition[api.ConfigSetArgs, plainPlan[api.ConfigSetArgs], api.ConfigResult]{
		facts: op.Facts{
			Title: "Change a host setting",
			Description: "Change one of the host's settings that config_get lists, for every caller " +
				"and from the next call on. Existing VMs keep what they have; change one with " +
				"vm_configure. A person approves all but sizes, spares and caches. Permissions cannot be " +
				"changed here. Returns the setting as stored.",
			Toolset:    op.Manage,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFrontUnlessChosen,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveConfigSet,
		run:     runConfigSet,
		conceal: withoutLogin,
	})
}

func resolveConfigSet(
	_ context.Context, c *Call, args *api.ConfigSetArgs,
) (plainPlan[api.ConfigSetArgs], error) {
	var plan plainPlan[api.ConfigSetArgs]
	if err := needSetting(c, &plan.Needs, args); err != nil {
		return plan, err
	}
	plan.args = *args
	plan.AddRisks(risksOfSetting(c, *args)...)
	return plan, checkUnguarded(c, args.Key)
}

// needSetting has a setting judged as what it would do. Otherwise some would do for a caller
// what its profile does not let it do.
func needSetting(c *Call, needs *op.Needs, args *api.ConfigSetArgs) error {
	needNetwork := func(mode api.NetworkMode) {
		needs.Config = &vm.Config{Network: vm.Network{Mode: mode}}
	}
	value := strings.ToLower(strings.TrimSpace(args.Value))
	switch args.Key {
	case "network":
		needNetwork(api.NetworkMode(value))
	case "mirror", "registry.mirror", "registry.insecure", "proxy.http", "proxy.https", "proxy.no_proxy":
		// These decide which servers the host connects to, and those may be anywhere.
		needNetwork(api.NetOpen)
	case "transport":
		// Over vsock, a guest can reach services of the host past all network rules.
		if value != string(config.TransportSerial) {
			needNetwork(api.NetOpen)
		}
	case "mirror_keyring":
		if args.Value == "" {
			return nil
		}
		if err := c.resolvePath(&args.Value); err != nil {
			return err
		}
		needs.Reads = []string{args.Value}
	case config.TrustKey:
		// Whoever holds such an authority's key can pass for any server, also to get a secret.
		needNetwork(api.NetOpen)
		return needFileList(c, needs, &args.Value)
	case "trash_retention":
		needs.Imply(api.VMPurge, api.SnapshotDelete)
		needs.AllVMs = true
	case "idle_timeout":
		needs.Imply(api.VMSuspend)
	}
	return nil
}

// needFileList makes the paths in a list absolute, and has them judged as files that are read.
func needFileList(c *Call, needs *op.Needs, list *string) error {
	paths, err := config.SplitList(*list)
	if err != nil {
		return err
	}
	for i := range paths {
		if err := c.resolvePath(&paths[i]); err != nil {
			return err
		}
	}
	needs.Reads = paths
	*list = tomledit.List(paths)
	return nil
}

// risksOfSetting returns none for the settings that only trade room for speed.
func risksOfSetting(c *Call, in api.ConfigSetArgs) []op.Risk {
	table, _, _ := strings.Cut(in.Key, ".")
	if slices.Contains([]string{"sizes", "spares", "template_cache", "build_cache"}, table) {
		return nil
	}
	entries, err := c.Settings.Get(in.Key)
	if err != nil {
		return nil // there is no such setting, which the call itself will say
	}
	present := entries[0]
	if in.Key != "trash_retention" {
		const format = "Change Mirage's setting %s from %q to %q, for every caller. %s"
		shown := withoutLogin(in).Value
		return []op.Risk{op.NewRisk(config.RiskSettings, format, in.Key, present.Value, shown, present.Doc)}
	}
	wanted, err := vm.ParseDuration(strings.TrimSpace(in.Value))
	if err == nil && wanted >= c.Settings.TrashRetention {
		return nil
	}
	const format = "Keep the trash for %q in place of %s. Whatever is older is then deleted for good."
	return []op.Risk{op.NewRisk(config.RiskLoss, format, in.Value, present.Value)}
}

// withoutLogin keeps a server's password out of a request for approval, which errors and the
// audit trail repeat. These settings refuse a value in which that could hide anything else.
func withoutLogin(in api.ConfigSetArgs) api.ConfigSetArgs {
	table, _, _ := strings.Cut(in.Key, ".")
	if table == "proxy" || table == "registry" {
		in.Value = config.HideLogin(in.Value)
	}
	return in
}

func runConfigSet(
	ctx context.Context, c *Call, plan plainPlan[api.ConfigSetArgs],
) (api.ConfigResult, error) {
	if err := config.Set(ctx, c.Home, plan.args.Key, plan.args.Value); err != nil {
		return api.ConfigResult{}, err
	}
	settings, err := config.Load(c.Home)
	if err != nil {
		return api.ConfigResult{}, err
	}
	// A profile's extends is no setting of its own, so the result has the whole profile.
	entries, err := settings.Get(strings.TrimSuffix(plan.args.Key, ".extends"))
	return describeSettings(entries), err
}
