package netstack

import (
	"context"
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/link/channel"
	"gvisor.dev/gvisor/pkg/tcpip/link/ethernet"
	"gvisor.dev/gvisor/pkg/tcpip/network/arp"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	testMTU                    = 9000
	guestMAC tcpip.LinkAddress = "\x02\x00\x00\x00\x00\x02"
	patience                   = time.Minute
)

// guest is a second network stack that plays the VM.
type guest struct {
	t       *testing.T
	stack   *stack.Stack
	network *Network
}

func framePair(t testing.TB) (ends [2]net.Conn) {
	t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range fds {
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, 1<<20)
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, 4<<20)
		file := os.NewFile(uintptr(fd), "frames")
		if ends[i], err = net.FileConn(file); err != nil {
			t.Fatal(err)
		}
		_ = file.Close()
		t.Cleanup(func() { _ = ends[i].Close() })
	}
	return ends
}

// serve returns a network and the guest's end of its frames.
func serve(t testing.TB, gate *egress.Gate) (*Network, net.Conn) {
	t.Helper()
	ends := framePair(t)
	secrets := secret.NewInjector(secret.NewStore(store.Home{Dir: t.TempDir()}), "test", nil)
	network := Serve(Config{Frames: ends[0], MTU: testMTU, Gate: gate, Secrets: secrets})
	t.Cleanup(network.Close)
	return network, ends[1]
}

func boot(t *testing.T, world *egresstest.World, policy egress.Policy, proxy egress.Proxy) *guest {
	t.Helper()
	network, frames := serve(t, world.Gate(policy, proxy))
	card := channel.New(1024, testMTU+header.EthernetMinimumSize, guestMAC)
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol, arp.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	t.Cleanup(s.Close)
	if s.CreateNIC(nic, ethernet.New(card)) != nil ||
		addAddress(s, egress.GuestAddr().Addr(), stack.CanBePrimaryEndpoint) != nil {
		t.Fatal("the guest's stack did not come up")
	}
	route := tcpip.Route{Destination: header.IPv4EmptySubnet, Gateway: fromAddr(egress.GatewayAddr()), NIC: nic}
	s.SetRouteTable([]tcpip.Route{route})
	go func() {
		for packet := card.ReadContext(t.Context()); packet != nil; packet = card.ReadContext(t.Context()) {
			_, _ = frames.Write(packet.ToView().AsSlice())
			packet.DecRef()
		}
	}()
	go func() {
		frame := make([]byte, 2*testMTU)
		for size, err := frames.Read(frame); err == nil; size, err = frames.Read(frame) {
			options := stack.PacketBufferOptions{Payload: buffer.MakeWithData(frame[:size])}
			card.InjectInbound(0, stack.NewPacketBuffer(options))
		}
	}()
	return &guest{t, s, network}
}

func (g *guest) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		return g.dial(ctx, protocol, netip.AddrPortFrom(egress.GatewayAddr(), portDNS).String())
	}}
}

func (g *guest) dial(ctx context.Context, protocol, address string) (conn net.Conn, err error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		host, port, _ := net.SplitHostPort(address)
		found, err := g.resolver().LookupNetIP(ctx, "ip4", host+".")
		if err != nil {
			return nil, err
		}
		to = netip.MustParseAddrPort(found[0].Unmap().String() + ":" + port)
	}
	remote := tcpip.FullAddress{Addr: fromAddr(to.Addr()), Port: to.Port()}
	if protocol == "udp" {
		conn, err = gonet.DialUDP(g.stack, nil, &remote, ipv4.ProtocolNumber)
	} else {
		conn, err = gonet.DialContextTCP(ctx, g.stack, remote, ipv4.ProtocolNumber)
	}
	if err != nil {
		return nil, err
	}
	return conn, conn.SetDeadline(time.Now().Add(patience))
}

func (g *guest) connect(address string) *gonet.TCPConn {
	g.t.Helper()
	conn, err := g.dial(g.t.Context(), "tcp", address)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { _ = conn.Close() })
	return conn.(*gonet.TCPConn)
}

func (g *guest) openFlows() int {
	g.network.flows.mu.Lock()
	defer g.network.flows.mu.Unlock()
	return len(g.network.flows.open[egress.TCP])
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}
