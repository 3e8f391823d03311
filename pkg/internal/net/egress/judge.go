package egress

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/mirage/mirage/pkg/api"
)

// refusal says why a flow has no Pass, and which rule would give it one.
type refusal struct{ reason, rule string }

// judge applies the policy to a flow. Beside a refusal, the Pass has only names for the log.
func (g *Gate) judge(flow Flow) (Pass, *refusal) {
	policy := g.policy.Load()
	addr := flow.To.Addr().Unmap()
	port := flow.To.Port()
	if !policy.Online() {
		return Pass{}, &refusal{reason: "the VM has no network"}
	}
	if addr == HostAddr() {
		return policy.judgeHostPort(port)
	}

	names, targets := g.answers.find(addr)
	if claim, _ := CleanName(flow.Claim); slices.Contains(names, claim) {
		names = []string{claim}
	}
	pass := Pass{
		Names:   names,
		targets: targets,
		// Without targets only the proxy knows the address, so only a name can be checked.
		ByName: len(targets) == 0 && policy.mode == api.NetAllowlist,
	}
	for _, target := range targets {
		needsName, refused := policy.judgeAddress(netip.AddrPortFrom(target, port), g.classify(target))
		if refused != nil {
			return pass, refused
		}
		if needsName {
			pass.ByName = true
		}
	}
	if pass.ByName {
		var refused *refusal
		pass.Names, refused = policy.judgeNames(flow, names)
		if refused != nil {
			return pass, refused
		}
	}
	pass.Proxied = flow.Protocol == TCP && g.outside.Proxy.route(pass.host(flow), port) != nil
	return pass, nil
}

// judgeHostPort judges a flow to HostName, which leads to the host's loopback.
func (p Policy) judgeHostPort(port uint16) (Pass, *refusal) {
	pass := Pass{
		Names:   []string{HostName},
		targets: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()},
	}
	if p.mode != api.NetOpen && !p.allowsName(HostName, port) {
		return pass, &refusal{reason: "it is a port of the host", rule: ruleFor(HostName, port)}
	}
	return pass, nil
}

// judgeAddress judges one address that a flow leads to. needsName says that the address is
// allowed only if a rule allows one of its names.
func (p Policy) judgeAddress(to netip.AddrPort, class class) (needsName bool, refused *refusal) {
	opens := func(rule Rule) bool { return rule.opens(to, class) }
	switch {
	case class == unroutable:
		return false, &refusal{reason: "it is " + string(class)}
	case p.mode == api.NetOpen, p.mode == api.NetPublic && class == public:
		return false, nil
	case slices.ContainsFunc(p.rules, opens):
		return false, nil
	case class == public:
		return true, nil
	default:
		// Whoever owns a name can point it anywhere, so no name opens an address that is
		// not public.
		return false, &refusal{reason: fmt.Sprintf("%s is %s", to.Addr(), class), rule: to.String()}
	}
}

// judgeNames narrows the names of a flow's address to those that admit it.
func (p Policy) judgeNames(flow Flow, names []string) ([]string, *refusal) {
	port := flow.To.Port()
	allowed := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !p.allowsName(name, port)
	})
	claim, claimIsName := CleanName(flow.Claim)
	switch {
	case len(names) == 0:
		return names, &refusal{
			reason: "no rule names this address, and the VM resolved no allowed name to it",
			rule:   flow.To.String(),
		}
	case len(allowed) == 0:
		return names, &refusal{
			reason: "no rule names this host and port",
			rule:   ruleFor(names[0], port),
		}
	case flow.Protocol == UDP && port == PortHTTPS:
		return names, &refusal{
			reason: "the server name of QUIC is not checked, so clients must use TCP",
		}
	case flow.Claim == "" || slices.Contains(allowed, claim):
		return allowed, nil
	case !claimIsName:
		return names, &refusal{reason: "the request names no host", rule: flow.To.String()}
	case p.allowsName(claim, port):
		return names, &refusal{reason: "the VM did not resolve that name to this address"}
	default:
		return names, &refusal{
			reason: "the request names another host than " + allowed[0],
			rule:   ruleFor(claim, port),
		}
	}
}

// classify is the function classify, but also knows the host's own addresses.
func (g *Gate) classify(addr netip.Addr) class {
	class := classify(addr)
	if (class == public || class == private) && g.own.contains(addr) {
		return hostsOwn
	}
	return class
}

func ruleFor(name string, port uint16) string {
	return Rule{name: name, first: port, last: port}.String()
}
