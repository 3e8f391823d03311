package egress

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const maxRules = 1024

// Policy is a VM's mode and rules, ready for a Gate. The zero value refuses
// everything.
type Policy struct {
	mode  api.NetworkMode
	rules []Rule
}

// ParseMode reads the value of --net. Only api.NetBridged has a bridge.
func ParseMode(text string) (mode api.NetworkMode, bridge string, err error) {
	word, bridge, hasBridge := strings.Cut(strings.TrimSpace(text), ":")
	mode = api.NetworkMode(word)
	switch mode {
	case api.NetNone, api.NetAllowlist, api.NetPublic, api.NetOpen:
		if !hasBridge {
			return mode, "", nil
		}
	case api.NetBridged:
		// An interface's name has the characters of a host name. The suffix lets one pass
		// that CleanName would take for an address.
		if _, ok := CleanName(bridge + ".if"); ok {
			return mode, bridge, nil
		}
	}
	return "", "", errdefs.New(api.CodeInvalidArgument, "%.80q is not a network mode", text).
		WithHint("%sUse none, public, allowlist, open or bridged:INTERFACE.",
			suggest.Name(word, []string{"none", "public", "allowlist", "open"}))
}

// NewPolicy checks a VM's rules.
func NewPolicy(network vm.Network) (Policy, error) {
	if len(network.Allow) > maxRules {
		return Policy{}, errdefs.New(api.CodeLimitExceeded,
			"there are %d network rules, and a VM can have %d", len(network.Allow), maxRules).
			WithHint("Join them with *.DOMAIN or a CIDR block.")
	}
	policy := Policy{mode: network.Mode}
	for _, text := range network.Allow {
		rule, err := ParseRule(text)
		if err != nil {
			return Policy{}, err
		}
		if rule.hasName(HostName) && rule.first == 0 {
			return Policy{}, errdefs.New(api.CodeInvalidArgument, "%s needs a port", HostName).
				WithHint("Name the one that the guest needs, as in %s:8080.", HostName)
		}
		if !slices.Contains(policy.rules, rule) {
			policy.rules = append(policy.rules, rule)
		}
	}
	return policy, nil
}

// Rules returns each rule once, in its stored spelling.
func (p Policy) Rules() []string {
	var texts []string
	for _, rule := range p.rules {
		texts = append(texts, rule.String())
	}
	return texts
}

// Online reports whether the guest has Mirage's network at all.
func (p Policy) Online() bool {
	return p.mode == api.NetAllowlist || p.mode == api.NetPublic || p.mode == api.NetOpen
}

// HasRedundantRules reports whether the rules name a public host although the mode allows
// them all, which suggests that an allowlist was meant.
func (p Policy) HasRedundantRules() bool {
	isPublic := func(rule Rule) bool { return !rule.OpensPrivate() }
	return p.mode.Wider(api.NetAllowlist) && slices.ContainsFunc(p.rules, isPublic)
}

func (p Policy) resolves(name string) bool {
	if p.mode == api.NetAllowlist {
		return slices.ContainsFunc(p.rules, func(rule Rule) bool { return rule.hasName(name) })
	}
	return p.Online()
}

func (p Policy) allowsName(name string, port uint16) bool {
	return slices.ContainsFunc(p.rules, func(rule Rule) bool { return rule.Matches(name, port) })
}
