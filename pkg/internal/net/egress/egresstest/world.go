// Package egresstest is a made-up world for an egress.Gate. It records lookups
// and dials, and never touches a real network.
package egresstest

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// OwnAddress is the made-up host's public address.
const OwnAddress = "198.51.100.77"

// Neighbour is another machine on the made-up host's IPv6 link.
const Neighbour = "2001:db8:77::2"

// World has names, and servers that the test runs on loopback.
type World struct {
	// NameServer answers Query, if it is set.
	NameServer func(ctx context.Context, name string, kind uint16) ([]byte, error)

	mu      sync.Mutex
	names   map[string][]netip.Addr
	servers map[string]string
	lookups []string
	dials   []string
	events  []egress.Event
}

// NewWorld returns an empty world.
func NewWorld() *World {
	return &World{names: map[string][]netip.Addr{}, servers: map[string]string{}}
}

// Outside returns the world for code that makes its own gate. Events stays empty then.
func (w *World) Outside(proxy egress.Proxy) egress.World {
	own := func() ([]netip.Addr, error) {
		return []netip.Addr{
			netip.MustParseAddr(OwnAddress),
			netip.MustParseAddr(Neighbour).Prev(),
		}, nil
	}
	return egress.World{Resolver: w, Dial: w.dial, Addresses: own, Proxy: proxy}
}

// Gate returns a gate into the world.
func (w *World) Gate(policy egress.Policy, proxy egress.Proxy) *egress.Gate {
	gate := egress.NewGate(w.Outside(proxy), func(event egress.Event) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.events = append(w.events, event)
	})
	gate.SetPolicy(policy)
	return gate
}

// Policy parses rules that must be valid.
func Policy(t testing.TB, mode api.NetworkMode, allow ...string) egress.Policy {
	t.Helper()
	policy, err := egress.NewPolicy(vm.Network{Mode: mode, Allow: allow})
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

// Name sets the addresses of a name.
func (w *World) Name(name string, addrs ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.names[name] = nil
	for _, addr := range addrs {
		w.names[name] = append(w.names[name], netip.MustParseAddr(addr))
	}
}

// Place puts one of the test's own servers at a made-up address.
func (w *World) Place(address string, server net.Addr) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers[address] = server.String()
}

// Serve runs handle for each TCP connection to a made-up address.
func (w *World) Serve(t testing.TB, address string, handle func(*net.TCPConn)) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	w.Place(address, listener.Addr())
	go func() {
		for {
			conn, err := listener.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// LookupNetIP answers from the names that were set.
func (w *World) LookupNetIP(_ context.Context, _, host string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups = append(w.lookups, host)
	if len(w.names[host]) == 0 {
		return nil, &net.DNSError{Err: "no such host", Name: host, IsNotFound: true}
	}
	return w.names[host], nil
}

// LookupAddr answers from the names that were set.
func (w *World) LookupAddr(_ context.Context, addr string) (names []string, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups = append(w.lookups, addr)
	for name, addrs := range w.names {
		if slices.Contains(addrs, netip.MustParseAddr(addr)) {
			names = append(names, name)
		}
	}
	return names, nil
}

// Query asks NameServer.
func (w *World) Query(ctx context.Context, name string, kind uint16) ([]byte, error) {
	w.mu.Lock()
	w.lookups = append(w.lookups, name)
	w.mu.Unlock()
	if w.NameServer == nil {
		return nil, syscall.ECONNREFUSED
	}
	return w.NameServer(ctx, name, kind)
}

func (w *World) dial(ctx context.Context, network, address string) (net.Conn, error) {
	w.mu.Lock()
	w.dials = append(w.dials, address)
	server, ok := w.servers[address]
	w.mu.Unlock()
	if !ok {
		return nil, syscall.ECONNREFUSED
	}
	return new(net.Dialer).DialContext(ctx, network, server)
}

// Lookups returns every name that reached the resolver.
func (w *World) Lookups() []string { return snapshot(w, &w.lookups) }

// Dials returns every address that was dialled.
func (w *World) Dials() []string { return snapshot(w, &w.dials) }

// Events returns the network log.
func (w *World) Events() []egress.Event { return snapshot(w, &w.events) }

// Last returns the newest event.
func (w *World) Last() egress.Event {
	events := w.Events()
	if len(events) == 0 {
		return egress.Event{}
	}
	return events[len(events)-1]
}

func snapshot[T any](w *World, list *[]T) []T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(*list)
}
