package policy

import (
	"maps"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// This file loads a caller's profile, and decides which operations it is offered at all.

// Profile is the profile of one caller.
type Profile struct {
	config.Profile
	client  op.Client
	catalog op.Catalog
	// trusted are the files outside Mirage's home that decide who may do what.
	trusted []string
	// credentialFiles is the host's setting of that name.
	credentialFiles []string
	// unresolved is Needs.Unresolved of the call that is being judged.
	unresolved []string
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
		names := slices.Sorted(maps.Keys(settings.Profiles))
		return Profile{}, errdefs.New(api.CodeNotFound, "there is no profile %.80q", client.Profile).
			WithHint("The profiles are %s. Add one to %s.", strings.Join(names, ", "), home.SettingsFile())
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
		operations, names := splitRule(rule)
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

// refuse returns the error for a denied call. format continues the words `profile "NAME"`.
func (p Profile) refuse(format string, args ...any) *api.Error {
	return errdefs.New(api.CodeDenied, "profile %q "+format, append([]any{p.client.Profile}, args...)...).
		WithHint("The resource mirage://workspace says what is allowed. " +
			"Only a person can change that, in config.toml.")
}
