package egress

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	maxAnswers      = 4096
	maxSavedAnswers = 256
	maxAddresses    = 16
)

// Resolver is the part of net.Resolver that guests use.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupCNAME(ctx context.Context, host string) (string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
	LookupNS(ctx context.Context, name string) ([]*net.NS, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
	LookupAddr(ctx context.Context, addr string) ([]string, error)
}

// Resolves reports whether the guest may learn about a clean name.
func (g *Gate) Resolves(name string) bool {
	return name == HostName || g.policy.Load().resolves(name)
}

// GoesByName reports whether a connection to a clean name is tied to the name that the
// guest looked up, and not only to its address: by an allowlist, or since a proxy is
// given that name.
func (g *Gate) GoesByName(name string) bool {
	return g.policy.Load().mode == api.NetAllowlist || g.outside.Proxy.serves(name)
}

// Resolver returns the host's resolver for a question about a clean name that
// is not for its addresses.
func (g *Gate) Resolver(name string) (Resolver, error) {
	if name == HostName || !g.Resolves(name) {
		// No rule is offered: programs such as apt ask on the off chance.
		g.record(Event{Verdict: Refused, Protocol: DNS, Host: name})
		return nil, fmt.Errorf("%s: %w", name, ErrRefused)
	}
	return g.outside.Resolver, nil
}

// Resolve returns the IPv4 addresses at which the guest finds a clean name, and
// remembers them. A name that has none, yet can be reached over IPv6 or through
// the proxy, gets a stand-in.
func (g *Gate) Resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	switch {
	case name == HostName:
		return []netip.Addr{HostAddr()}, nil
	case !g.Resolves(name):
		g.record(Event{Verdict: Refused, Protocol: DNS, Host: name, Reason: "no rule names this host", Allow: name})
		return nil, fmt.Errorf("%s: %w", name, ErrRefused)
	}
	found, err := g.outside.Resolver.LookupNetIP(ctx, "ip", name)
	if err != nil {
		if isInternal(name) || !g.outside.Proxy.serves(name) || errors.Is(err, context.Canceled) {
			return nil, err
		}
		return []netip.Addr{g.answers.addStandIn(name, nil)}, nil
	}
	var v4, v6 []netip.Addr
	for _, addr := range found {
		if addr = addr.Unmap(); addr.Is4() && len(v4) < maxAddresses {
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

// isInternal recognises names that cannot be on the internet. A proxy is not
// asked for them, since nobody could check where they lead.
func isInternal(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	return dot < 0 || slices.Contains([]string{"internal", "local", "localhost", "localdomain", "lan", "home", "arpa"}, name[dot+1:])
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

// answers is what the guest was told, oldest first. Programs keep addresses for
// longer than they are told to, so an answer lasts until others push it out.
type answers struct {
	mu   sync.Mutex
	list []vm.Answer
}

func (a *answers) add(answer vm.Answer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.push(answer)
}

func (a *answers) push(answer vm.Answer) {
	a.list = slices.DeleteFunc(a.list, func(old vm.Answer) bool { return old.Addr == answer.Addr && old.Name == answer.Name })
	if len(a.list) == maxAnswers {
		a.list = slices.Delete(a.list, 0, 1)
	}
	a.list = append(a.list, answer)
}

// addStandIn gives name an address of its own in 198.19.0.0/16.
func (a *answers) addStandIn(name string, targets []netip.Addr) netip.Addr {
	a.mu.Lock()
	defer a.mu.Unlock()
	for n := uint16(crc32.ChecksumIEEE([]byte(name))); ; n++ {
		addr := netip.AddrFrom4([4]byte{198, 19, byte(n >> 8), byte(n)})
		if !slices.ContainsFunc(a.list, func(old vm.Answer) bool { return old.Addr == addr && old.Name != name }) {
			a.push(vm.Answer{Name: name, Addr: addr, StandIn: true, Targets: targets})
			return addr
		}
	}
}

// find returns the names of an address, newest first, and where it leads.
func (a *answers) find(addr netip.Addr) (names []string, targets []netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, answer := range slices.Backward(a.list) {
		switch {
		case answer.Addr != addr:
		case !answer.StandIn:
			names = append(names, answer.Name)
		case len(names) == 0:
			return []string{answer.Name}, answer.Targets
		}
	}
	return names, []netip.Addr{addr}
}
