package ops

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ConfigGet is config_get.
var ConfigGet = &def[ConfigGetArgs, ConfigResult]{
	Info: op.Info{
		Name: "config_get", Title: "Read the host's settings", Toolset: op.Manage, Effect: op.Read, Idempotent: true,
		Description: "Read the host's settings: the default sizes and network of new VMs, cache limits and retention times. Returns each with its " +
			"value, default and meaning; config_set changes one. For one VM's settings use vm_info. Permissions are not among them: the resource " +
			"mirage://workspace shows yours.",
	},
	Resolve: func(_ context.Context, c *call, in *ConfigGetArgs) (op.Needs, error) {
		return op.Needs{}, checkUnguarded(c, in.Key)
	},
	Run: func(_ context.Context, c *call, in ConfigGetArgs) (ConfigResult, error) {
		entries, err := c.Host.Settings.Get(in.Key)
		return ConfigResult{slices.DeleteFunc(entries, func(e config.Entry) bool { return checkUnguarded(c, e.Key) != nil })}, err
	},
}

// ConfigGetArgs are the arguments of config_get.
type ConfigGetArgs struct {
	Key string `json:"key,omitempty" desc:"One setting such as sizes.linux.memory, or a table such as sizes. Default: all." max:"200"`
}

// ConfigResult is the result of config_get and config_set.
type ConfigResult struct {
	Settings []config.Entry `json:"settings" desc:"The settings, as they are now."`
}

func checkUnguarded(c *call, key string) error {
	if c.Client.Profile != "" && config.Guarded(key) {
		return errdefs.New(api.CodeDenied, "%s decides what callers may do, so it is for people only", key).WithHint("A person can use `mirage config`.")
	}
	return nil
}

// ConfigSet is config_set.
var ConfigSet = &def[ConfigSetArgs, ConfigResult]{
	Info: op.Info{
		Name: "config_set", Title: "Change a host setting", Toolset: op.Manage, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Change one of the host's settings that config_get lists, for every caller and from the next call on. Existing VMs keep what they " +
			"have; change one with vm_configure. A person approves all but sizes, spares and caches. Permissions cannot be changed here. Returns the setting as stored.",
	},
	Resolve: func(_ context.Context, c *call, in *ConfigSetArgs) (needs op.Needs, _ error) {
		// Some settings would do for a caller what its profile does not let it do.
		switch in.Key {
		case "network":
			needs.Config = &vm.Config{Network: vm.Network{Mode: api.NetworkMode(strings.ToLower(strings.TrimSpace(in.Value)))}}
		case "mirror", "registry.mirror", "registry.insecure", "proxy.http", "proxy.https", "proxy.no_proxy":
			// These decide which servers the host connects to, and those may be anywhere.
			needs.Config = &vm.Config{Network: vm.Network{Mode: api.NetOpen}}
		case "transport":
			// Over vsock, a guest can reach services of the host past all network rules.
			if !strings.EqualFold(strings.TrimSpace(in.Value), string(config.TransportSerial)) {
				needs.Config = &vm.Config{Network: vm.Network{Mode: api.NetOpen}}
			}
		case "mirror_keyring":
			if in.Value != "" {
				if err := c.ResolvePath(&in.Value); err != nil {
					return needs, err
				}
				needs.Reads = []string{in.Value}
			}
		case "trash_retention":
			needs.Implies, needs.AllVMs = []string{"vm_purge", "snapshot_delete"}, true
		case "idle_timeout":
			needs.Implies = []string{"vm_suspend"}
		}
		needs.Risks = risksOfSetting(c, *in)
		return needs, checkUnguarded(c, in.Key)
	},
	Run: func(ctx context.Context, c *call, in ConfigSetArgs) (ConfigResult, error) {
		if err := config.Set(ctx, c.Host.Home, in.Key, in.Value); err != nil {
			return ConfigResult{}, err
		}
		settings, err := config.Load(c.Host.Home)
		if err != nil {
			return ConfigResult{}, err
		}
		entries, err := settings.Get(strings.TrimSuffix(in.Key, ".extends"))
		return ConfigResult{entries}, err
	},
	Conceal: withoutLogin,
}

// risksOfSetting returns none for the settings that only trade room for speed.
func risksOfSetting(c *call, in ConfigSetArgs) []op.Risk {
	table, _, _ := strings.Cut(in.Key, ".")
	if table == "sizes" || table == "spares" || table == "template_cache" {
		return nil
	}
	entries, err := c.Host.Settings.Get(in.Key)
	if err != nil {
		return nil // there is no such setting, which the call itself will say
	}
	if in.Key != "trash_retention" {
		return []op.Risk{op.NewRisk(config.RiskSettings, "Change Mirage's setting %s from %q to %q, for every caller. %s",
			in.Key, entries[0].Value, withoutLogin(in).Value, entries[0].Doc)}
	}
	if wanted, err := vm.ParseDuration(strings.TrimSpace(in.Value)); err == nil && wanted >= c.Host.Settings.TrashRetention {
		return nil
	}
	return []op.Risk{op.NewRisk(config.RiskLoss, "Keep the trash for %q in place of %s. Whatever is older is then deleted for good.", in.Value, entries[0].Value)}
}

// withoutLogin keeps a server's password out of a request for approval, which errors and the
// audit trail repeat. These settings refuse a value in which that could hide anything else.
func withoutLogin(in ConfigSetArgs) ConfigSetArgs {
	table, _, _ := strings.Cut(in.Key, ".")
	if table == "proxy" || table == "registry" {
		in.Value = config.HideLogin(in.Value)
	}
	return in
}

// ConfigSetArgs are the arguments of config_set.
type ConfigSetArgs struct {
	Key   string `json:"key" desc:"The setting to change, from config_get." min:"1" max:"200"`
	Value string `json:"value" desc:"Its new value, such as 4, 8G, 2h or true." max:"65536"`
}

// ConfigUnset is `mirage config unset`.
var ConfigUnset = &def[ConfigUnsetArgs, ConfigUnsetArgs]{
	Info: op.Info{Name: "config_unset", Effect: op.Change},
	Run: func(ctx context.Context, c *call, in ConfigUnsetArgs) (ConfigUnsetArgs, error) {
		return in, config.Unset(ctx, c.Host.Home, in.Key)
	},
}

// ConfigUnsetArgs names the setting or table to remove.
type ConfigUnsetArgs struct {
	Key string `json:"key"`
}

// TokenCreate is `mirage mcp token`.
var TokenCreate = &def[TokenArgs, TokenResult]{
	Info: op.Info{Name: "token_create", Effect: op.Change},
	Run: func(ctx context.Context, c *call, in TokenArgs) (TokenResult, error) {
		token, table := bearer.NewToken(), "http.tokens."+in.Name
		// The hash comes first: a token that this replaces must never get the new profile.
		if err := config.Set(ctx, c.Host.Home, table+".sha256", bearer.Hash(token)); err != nil {
			return TokenResult{}, err
		}
		return TokenResult{in, token}, config.Set(ctx, c.Host.Home, table+".profile", in.Profile)
	},
}

// TokenArgs describe a new bearer token.
type TokenArgs struct {
	Name    string `json:"name" desc:"Use letters, digits, dashes and underscores." pattern:"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"`
	Profile string `json:"profile"`
}

// TokenResult holds the only copy of a new token.
type TokenResult struct {
	TokenArgs
	Token string `json:"token"`
}
