// Package policy decides what a caller may do. It is the one gate of the
// operation pipeline, and checks in this order: rules, host folders, network,
// secrets, the external command, quotas, and last what a person has to approve.
package policy

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// verdict is what the rules say of a call. A greater one is stricter.
type verdict int

const (
	allow verdict = iota
	ask
	deny
)

// Profile is the profile of one caller.
type Profile struct {
	config.Profile
	client  op.Client
	catalog op.Catalog
	// trusted are the files outside Mirage's home that decide who may do what.
	trusted []string
	// credentialFiles is the host's setting of that name.
	credentialFiles []string
}

// Load reads the caller's profile. It does so on every call, so that an edit
// takes effect at once, and a broken file allows nothing.
func Load(home store.Home, catalog op.Catalog, client op.Client) (Profile, error) {
	settings, err := config.Load(home)
	if err != nil {
		return Profile{}, err
	}
	profile, ok := settings.Profiles[client.Profile]
	if !ok {
		return Profile{}, errdefs.New(api.CodeNotFound, "there is no profile %.80q", client.Profile).
			WithHint("The profiles are %s. Add one to %s.", strings.Join(slices.Sorted(maps.Keys(settings.Profiles)), ", "), home.SettingsFile())
	}
	trusted := []string{home.SettingsFile(), settings.HTTP.TLSKey, settings.HTTP.JWT.Key, settings.HTTP.JWT.JWKS}
	for _, other := range settings.Profiles {
		trusted = append(trusted, other.Command...)
	}
	return Profile{
		Profile:         *profile,
		client:          client,
		catalog:         catalog,
		trusted:         trusted,
		credentialFiles: settings.CredentialFiles,
	}, nil
}

// Offers reports whether any call of the operation could be allowed.
func (p Profile) Offers(operation op.Description) bool {
	facts := p.asJudged(operation.Facts())
	if !facts.IsTool() || p.restriction(facts, "") == deny {
		return false
	}
	// A rule for some VMs can allow only an operation whose calls can be about a VM.
	concernsVMs := operation.InputSchema().Properties["name"] != nil ||
		facts.Making != nil || facts.Toolset == op.Jobs
	return slices.ContainsFunc(slices.Concat(p.Allow, p.Ask), func(rule string) bool {
		operations, names := split(rule)
		return matchesOperation(operations, facts) && (concernsVMs || names == "*")
	})
}

// factsOf describes an operation that another names, so that a rule on its effect holds
// for that work too.
func (p Profile) factsOf(name string) op.Facts {
	operation, err := p.catalog.Find(name)
	if err != nil {
		panic(err) // these names come from pkg/api, and a test finds each in the catalog
	}
	return operation.Facts()
}

// asJudged returns the facts that the rules are matched against.
func (p Profile) asJudged(facts op.Facts) op.Facts {
	if facts.JudgedAs != "" {
		return p.factsOf(facts.JudgedAs)
	}
	return facts
}

// judge applies the rules to an operation on one VM, or on none when name is empty.
func (p Profile) judge(facts op.Facts, name string) verdict {
	if !anyMatches(p.Allow, facts, name) && !anyMatches(p.Ask, facts, name) {
		return deny
	}
	return p.restriction(facts, name)
}

// restriction is what the deny and ask rules say of an operation and of all those
// whose work it always does. The latter need no allow rule of their own, so that
// allowing vm_run alone means something.
func (p Profile) restriction(facts op.Facts, name string) verdict {
	strictest := allow
	switch {
	case anyMatches(p.Deny, facts, name):
		return deny
	case anyMatches(p.Ask, facts, name):
		strictest = ask
	}
	for _, part := range facts.AmountsTo {
		strictest = max(strictest, p.restriction(p.factsOf(part), name))
	}
	return strictest
}

func anyMatches(rules []string, facts op.Facts, name string) bool {
	return slices.ContainsFunc(rules, func(rule string) bool {
		operations, names := split(rule)
		return matchesOperation(operations, facts) && glob(names, name)
	})
}

func split(rule string) (operations, names string) {
	operations, names, scoped := strings.Cut(rule, ":")
	if !scoped {
		names = "*"
	}
	return operations, names
}

// matchesOperation takes a glob of names, an effect such as @read, or config.SandboxRule.
func matchesOperation(pattern string, facts op.Facts) bool {
	if strings.EqualFold(pattern, config.SandboxRule) {
		return facts.Sandbox == op.InSandbox
	}
	return strings.EqualFold(pattern, "@"+string(facts.Effect)) || glob(pattern, facts.Name)
}

// glob ignores letter case, as the names of VMs do.
func glob(pattern, word string) bool {
	matched, _ := path.Match(strings.ToLower(pattern), strings.ToLower(word)) // config has checked the pattern
	return matched
}

func (p Profile) refuse(format string, args ...any) *api.Error {
	return errdefs.New(api.CodeDenied, "profile %q "+format, append([]any{p.client.Profile}, args...)...).
		WithHint("The resource mirage://workspace says what is allowed. Only a person can change that, in config.toml.")
}
