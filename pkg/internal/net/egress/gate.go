package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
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

// World is the world beyond a Gate.
type World struct {
	Resolver Resolver
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
	// Addresses lists the host's own.
	Addresses func() ([]netip.Addr, error)
	Proxy     Proxy
}

// HostWorld returns the world as this process sees it.
func HostWorld(resolver Resolver) World {
	return World{
		Resolver:  resolver,
		Dial:      new(net.Dialer).DialContext,
		Addresses: interfaceAddresses,
		Proxy:     ProxyFromEnvironment(),
	}
}

// Gate is one VM's only way out. It refuses everything until SetPolicy.
type Gate struct {
	outside World
	record  func(Event)
	policy  atomic.Pointer[Policy]
	own     ownAddresses
	answers answers
}

// NewGate returns a gate that tells record of all that it admits and refuses,
// before the guest learns of it.
func NewGate(outside World, record func(Event)) *Gate {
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

// connect tries each of the pass's targets in turn, and returns the last error if none answers.
func (g *Gate) connect(ctx context.Context, flow Flow, pass Pass) (conn net.Conn, err error) {
	if pass.Proxied {
		return g.outside.Proxy.connect(ctx, g.outside.Dial, pass.host(flow), flow.To.Port())
	}
	if len(pass.targets) == 0 {
		return nil, errors.New("the host cannot resolve the name, and no proxy serves this connection")
	}
	for _, target := range pass.targets {
		address := netip.AddrPortFrom(target, flow.To.Port())
		conn, err = g.outside.Dial(ctx, string(flow.Protocol), address.String())
		if err == nil {
			break
		}
	}
	return conn, err
}

// host returns the destination to ask a proxy for: a name that the guest has resolved, or
// else the address. It is never a name that the guest has only claimed.
func (p Pass) host(flow Flow) string {
	if len(p.Names) > 0 {
		return p.Names[0]
	}
	return flow.To.Addr().String()
}
