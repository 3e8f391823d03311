package egress

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	maxAnswers      = 4096
	maxSavedAnswers = 256
	maxAddresses    = 16
)

// Root is the name of the root of the DNS. No rule matches it.
const Root = "."

// Resolver looks names up for guests. The first two methods are those of net.Resolver.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupAddr(ctx context.Context, addr string) ([]string, error)
	// Query returns a name server's reply to a question for one type of record, as a packed message.
	Query(ctx context.Context, name string, kind uint16) ([]byte, error)
}

// Resolves reports whether the guest may learn about a clean name.
func (g *Gate) Resolves(name string) bool {
	return name == HostName || g.policy.Load().resolves(name)
}

// GoesByName reports whether a connection to a clean name depends on the name that the guest
// looked up, and not only on its address. That is so under an allowlist, and behind a proxy.
func (g *Gate) GoesByName(name string) bool {
	return g.policy.Load().mode == api.NetAllowlist || g.outside.Proxy.serves(name)
}

// Resolver returns the host's resolver for a question about a clean name that
// is not for its addresses.
func (g *Gate) Resolver(name string) (Resolver, error) {
	if name == HostName || !g.Resolves(name) {
		// The event suggests no rule, since programs such as apt ask for records that they
		// can do without.
		g.record(Event{Verdict: Refused, Protocol: DNS, Host: name})
		return nil, fmt.Errorf("%s: %w", name, ErrRefused)
	}
	return g.outside.Resolver, nil
}

// Resolve returns the IPv4 addresses at which the guest finds a clean name, and
// remembers them. A name that has none, yet can be reached over IPv6 or through
// the proxy, gets a stand-in: a made-up IPv4 address that the gate maps back to it.
func (g *Gate) Resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	switch {
	case name == HostName:
		return []netip.Addr{HostAddr()}, nil
	case !g.Resolves(name):
		g.record(Event{
			Verdict:  Refused,
			Protocol: DNS,
			Host:     name,
			Reason:   "no rule names this host",
			Allow:    name,
		})
		return nil, fmt.Errorf("%s: %w", name, ErrRefused)
	}
	found, err := g.outside.Resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		if errors.Is(err, context.Canceled) {
			return nil, err
		}
		if isInternal(name) {
			// The guest may mean another VM, which the front can explain.
			g.record(Event{Verdict: Allowed, Protocol: DNS, Host: name, Error: "the host cannot resolve this name"})
			return nil, err
		}
		if !g.outside.Proxy.serves(name) {
			return nil, err
		}
		// The proxy may be able to resolve what the host cannot.
		return []netip.Addr{g.answers.addStandIn(name, nil)}, nil
	}
	var v4, v6 []netip.Addr
	for _, addr := range found {
		addr = addr.Unmap()
		if addr.Is4() && len(v4) < maxAddresses {
			v4 = append(v4, addr)
			g.answers.add(vm.Answer{Name: name, Addr: addr})
		} else if addr.Is6() && len(v6) < maxAddresses {
			v6 = append(v6, addr)
		}
	}
	if len(v4) == 0 && len(v6) > 0 {
		return []netip.Addr{g.answers.addStandIn(name, v6)}, nil
	}
	return v4, nil
}

// ResolveIPv6 returns the IPv6 addresses of a clean name, and fails whenever Resolve would. The
// guest cannot dial them, so nothing is remembered or logged. It gets private ones only in the
// mode that opens those.
func (g *Gate) ResolveIPv6(ctx context.Context, name string) ([]netip.Addr, error) {
	switch {
	case name == HostName:
		return nil, nil
	case !g.Resolves(name):
		return nil, fmt.Errorf("%s: %w", name, ErrRefused)
	}
	found, err := g.outside.Resolver.LookupNetIP(ctx, "ip", name)
	if err != nil && (isInternal(name) || !g.outside.Proxy.serves(name)) {
		return nil, err
	}
	isOpen := g.policy.Load().mode == api.NetOpen
	var v6 []netip.Addr
	for _, addr := range found {
		isPublic := classify(addr) == public && !g.own.contains(addr)
		if addr.Unmap().Is6() && (isPublic || isOpen) && len(v6) < maxAddresses {
			v6 = append(v6, addr)
		}
	}
	return v6, nil
}

// isInternal recognises names that cannot be on the internet. A proxy is not
// asked for them, since nobody could check where they lead.
func isInternal(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	internal := []string{"internal", "local", "localhost", "localdomain", "lan", "home", "arpa"}
	return dot < 0 || slices.Contains(internal, name[dot+1:])
}

// Answers returns the newest answers, which a saved guest may still have cached.
func (g *Gate) Answers() []vm.Answer {
	g.answers.mu.Lock()
	defer g.answers.mu.Unlock()
	return slices.Clone(g.answers.list[max(0, len(g.answers.list)-maxSavedAnswers):])
}

// Remember takes over the Answers of the VM from which this one was restored.
func (g *Gate) Remember(saved []vm.Answer) {
	for _, answer := range saved[max(0, len(saved)-maxSavedAnswers):] {
		if name, ok := CleanName(answer.Name); ok && name == answer.Name {
			g.answers.add(answer)
		}
	}
}
