package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// ErrRefused says that the rules forbid a lookup or a connection.
var ErrRefused = errors.New("refused by the VM's network rules")

const dialTimeout = 30 * time.Second

// The ports on which a client always speaks first.
const (
	PortHTTP  = 80
	PortHTTPS = 443
)

// Protocol is what a guest speaks.
type Protocol string

// The protocols. DNS appears only in events.
const (
	TCP Protocol = "tcp"
	UDP Protocol = "udp"
	DNS Protocol = "dns"
)

// Outside is the world beyond a Gate.
type Outside struct {
	Resolver Resolver
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	// Addresses lists the host's own.
	Addresses func() ([]netip.Addr, error)
	Proxy     Proxy
}

// Host returns the world as this process sees it.
func Host() Outside {
	return Outside{
		Resolver:  net.DefaultResolver,
		Dial:      new(net.Dialer).DialContext,
		Addresses: interfaceAddresses,
		Proxy:     ProxyFromEnvironment(),
	}
}

// Gate is one VM's only way out. It refuses everything until SetPolicy.
type Gate struct {
	outside Outside
	record  func(Event)
	policy  atomic.Pointer[Policy]
	own     ownAddresses
	answers answers
}

// NewGate returns a gate that tells record of all that it admits and refuses,
// before the guest learns of it.
func NewGate(outside Outside, record func(Event)) *Gate {
	gate := &Gate{outside: outside, record: record, own: ownAddresses{list: outside.Addresses}}
	gate.SetPolicy(Policy{})
	return gate
}

// SetPolicy replaces the rules.
func (g *Gate) SetPolicy(policy Policy) { g.policy.Store(&policy) }

// Policy returns the current rules.
func (g *Gate) Policy() Policy { return *g.policy.Load() }

// Flow is a connection that a guest asks for.
type Flow struct {
	Protocol Protocol
	To       netip.AddrPort
	// Claim is the server name in the guest's TLS or HTTP, once that is known.
	Claim string
}

// Pass is the permission for a Flow.
type Pass struct {
	// Names are those that the VM resolved to the address, newest first. When
	// the flow's Claim is one of them, it is the only one.
	Names []string
	// ByName says that only a name admits the flow, so the caller must Check
	// every name that the guest goes on to claim.
	ByName bool
	// Proxied says that the flow goes through the host's proxy.
	Proxied bool

	// targets are the checked addresses. There are none for a name that only the
	// proxy can resolve.
	targets []netip.Addr
}

// refusal says why a flow has no Pass, and which rule would give it one.
type refusal struct{ reason, rule string }

// Check judges a flow without dialling, and records a refusal.
func (g *Gate) Check(flow Flow) (Pass, error) {
	pass, refused := g.judge(flow)
	if refused != nil {
		event := flowEvent(flow, pass.Names, Refused)
		event.Reason, event.Allow = refused.reason, refused.rule
		g.record(event)
		return Pass{}, fmt.Errorf("%s: %w", flow.To, ErrRefused)
	}
	return pass, nil
}

// Refuse records that a flow was ended for a reason that no rule can change.
func (g *Gate) Refuse(flow Flow, reason string) {
	names, _ := g.answers.find(flow.To.Addr())
	event := flowEvent(flow, names, Refused)
	event.Reason = reason
	g.record(event)
}

// Dial checks a flow and connects it. Nothing else dials for a guest.
func (g *Gate) Dial(ctx context.Context, flow Flow) (net.Conn, error) {
	pass, err := g.Check(flow)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := g.connect(ctx, flow, pass)
	event := flowEvent(flow, pass.Names, Allowed)
	if err != nil {
		event.Error = err.Error()
	}
	g.record(event)
	return conn, err
}

func (g *Gate) connect(ctx context.Context, flow Flow, pass Pass) (conn net.Conn, err error) {
	if pass.Proxied {
		return g.outside.Proxy.connect(ctx, g.outside.Dial, pass.host(flow), flow.To.Port())
	}
	err = errors.New("the host cannot resolve the name, and no proxy serves this connection")
	for _, target := range pass.targets {
		conn, err = g.outside.Dial(ctx, string(flow.Protocol), netip.AddrPortFrom(target, flow.To.Port()).String())
		if err == nil {
			break
		}
	}
	return conn, err
}

// host is what a proxy is asked for. It is never the guest's bare claim.
func (p Pass) host(flow Flow) string {
	if len(p.Names) > 0 {
		return p.Names[0]
	}
	return flow.To.Addr().String()
}

func (g *Gate) judge(flow Flow) (Pass, *refusal) {
	policy, addr, port := g.policy.Load(), flow.To.Addr().Unmap(), flow.To.Port()
	switch {
	case !policy.Online():
		return Pass{}, &refusal{reason: "the VM has no network"}
	case addr == HostAddr():
		pass := Pass{Names: []string{HostName}, targets: []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}}
		if policy.mode != api.NetOpen && !policy.allowsName(HostName, port) {
			return pass, &refusal{"it is a port of the host", ruleFor(HostName, port)}
		}
		return pass, nil
	}

	names, targets := g.answers.find(addr)
	if claim, _ := CleanName(flow.Claim); slices.Contains(names, claim) {
		names = []string{claim}
	}
	pass := Pass{Names: names, targets: targets, ByName: len(targets) == 0 && policy.mode == api.NetAllowlist}
	for _, target := range targets {
		to, class := netip.AddrPortFrom(target, port), g.classify(target)
		switch {
		case class == unroutable:
			return pass, &refusal{reason: "it is " + string(class)}
		case policy.mode == api.NetOpen, policy.mode == api.NetPublic && class == public:
		case slices.ContainsFunc(policy.rules, func(rule Rule) bool { return rule.opens(to, class) }):
		case class == public:
			pass.ByName = true
		default:
			// Whoever owns a name can point it anywhere, so no name opens these.
			return pass, &refusal{fmt.Sprintf("%s is %s", target, class), to.String()}
		}
	}
	if pass.ByName {
		var refused *refusal
		if pass.Names, refused = policy.judgeNames(flow, names); refused != nil {
			return pass, refused
		}
	}
	pass.Proxied = flow.Protocol == TCP && g.outside.Proxy.route(pass.host(flow), port) != nil
	return pass, nil
}

// judgeNames narrows the names of a flow's address to those that admit it.
func (p Policy) judgeNames(flow Flow, names []string) ([]string, *refusal) {
	port := flow.To.Port()
	allowed := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !p.allowsName(name, port) })
	claim, claimIsName := CleanName(flow.Claim)
	switch {
	case len(names) == 0:
		return names, &refusal{"no rule names this address, and the VM resolved no allowed name to it", flow.To.String()}
	case len(allowed) == 0:
		return names, &refusal{"no rule names this host and port", ruleFor(names[0], port)}
	case flow.Protocol == UDP && port == PortHTTPS:
		return names, &refusal{reason: "the server name of QUIC is not checked, so clients must use TCP"}
	case flow.Claim == "" || slices.Contains(allowed, claim):
		return allowed, nil
	case !claimIsName:
		return names, &refusal{"the request names no host", flow.To.String()}
	case p.allowsName(claim, port):
		return names, &refusal{reason: "the VM did not resolve that name to this address"}
	default:
		return names, &refusal{"the request names another host than " + allowed[0], ruleFor(claim, port)}
	}
}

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
