package netstack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"golang.org/x/net/dns/dnsmessage"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
)

const udpHeaders = header.EthernetMinimumSize + header.IPv4MinimumSize + header.UDPMinimumSize

func udpFrame(from netip.Addr, to netip.AddrPort, payload []byte) []byte {
	frame := append(make([]byte, udpHeaders), payload...)
	header.Ethernet(frame).Encode(&header.EthernetFields{
		SrcAddr: guestMAC,
		DstAddr: gatewayMAC,
		Type:    header.IPv4ProtocolNumber,
	})
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)),
		TTL:         1,
		Protocol:    uint8(header.UDPProtocolNumber),
		SrcAddr:     fromAddr(from),
		DstAddr:     fromAddr(to.Addr()),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	header.UDP(ip.Payload()).Encode(&header.UDPFields{
		SrcPort: dhcpv4.ClientPort,
		DstPort: to.Port(),
		Length:  uint16(len(ip.Payload())),
	})
	return frame
}

func dhcpFrame(message *dhcpv4.DHCPv4) []byte {
	return udpFrame(netip.IPv4Unspecified(), netip.MustParseAddrPort("255.255.255.255:67"), message.ToBytes())
}

func TestDHCPNeedsNoStack(t *testing.T) {
	network, frames := serve(t, egresstest.NewWorld().Gate(egresstest.Policy(t, api.NetPublic), egress.Proxy{}))
	_ = frames.SetDeadline(time.Now().Add(patience))
	ask := func(request *dhcpv4.DHCPv4, _ error) *dhcpv4.DHCPv4 {
		_, _ = frames.Write(udpFrame(egress.GuestAddr().Addr(), netip.MustParseAddrPort("224.0.0.251:5353"), nil))
		_, _ = frames.Write(dhcpFrame(request))
		frame := make([]byte, testMTU)
		size, err := frames.Read(frame)
		if err != nil {
			t.Fatal(err)
		}
		reply, err := dhcpv4.FromBytes(frame[udpHeaders:size])
		if err != nil || !header.IPv4(frame[header.EthernetMinimumSize:]).IsChecksumValid() {
			t.Fatalf("a bad reply: %v", err)
		}
		return reply
	}
	offer := ask(dhcpv4.NewDiscovery(net.HardwareAddr(guestMAC)))
	lease := ask(dhcpv4.NewRequestFromOffer(offer))
	mtu, _ := dhcpv4.GetUint16(dhcpv4.OptionInterfaceMTU, lease.Options)
	got := fmt.Sprint(lease.MessageType(), lease.YourIPAddr, lease.Router(), lease.DNS(), mtu)
	if got != "ACK 192.168.127.2 [192.168.127.1] [192.168.127.1] 9000" {
		t.Errorf("the lease is %s", got)
	}
	if got := ask(dhcpv4.NewRenewFromAck(lease)).MessageType(); got != dhcpv4.MessageTypeAck {
		t.Errorf("a renewal got %s", got)
	}
	offer.YourIPAddr = net.IPv4(10, 0, 2, 15)
	if got := ask(dhcpv4.NewRequestFromOffer(offer)).MessageType(); got != dhcpv4.MessageTypeNak {
		t.Errorf("another network's lease got %s", got)
	}
	if network.Close(); network.stack != nil {
		t.Error("DHCP and chatter started the stack")
	}
}

// records is a resolver for what is not an address.
type records struct{ egress.Resolver }

func (records) LookupTXT(context.Context, string) ([]string, error) {
	return []string{strings.Repeat("long", 300)}, nil
}

func (records) LookupSRV(context.Context, string, string, string) (string, []*net.SRV, error) {
	return "", []*net.SRV{{Target: "db.a.test.", Port: 27017}}, nil
}

func (records) LookupMX(context.Context, string) ([]*net.MX, error) {
	return nil, &net.DNSError{IsTimeout: true}
}

func TestDNS(t *testing.T) {
	world, guest := allowing(t, "*.a.test")
	world.Resolver = records{}
	world.Name("www.a.test", "203.0.113.1", "2001:db8::1", "::ffff:203.0.113.2")
	resolver, ctx := guest.resolver(), t.Context()

	want := []string{"203.0.113.1", "203.0.113.2"}
	if got, err := resolver.LookupHost(ctx, "WWW.a.test."); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("addresses: %v, %v", got, err)
	}
	if got, err := resolver.LookupTXT(ctx, "www.a.test."); !slices.Equal(got, []string{strings.Repeat("long", 300)}) {
		t.Errorf("a text too long for a datagram: %v, %v", got, err)
	}
	if _, got, err := resolver.LookupSRV(ctx, "db", "tcp", "a.test."); len(got) != 1 || got[0].Port != 27017 {
		t.Errorf("a service: %v, %v", got, err)
	}
	_, silent := resolver.LookupMX(ctx, "www.a.test.")
	_, missing := resolver.LookupHost(ctx, "gone.a.test.")
	_, refused := resolver.LookupHost(ctx, "b.test.")
	for err, notFound := range map[error]bool{silent: false, missing: true, refused: true} {
		if failure, ok := errors.AsType[*net.DNSError](err); !ok || failure.IsNotFound != notFound {
			t.Errorf("got %v, want not found: %v", err, notFound)
		}
	}
	if got := world.Lookups(); !slices.Equal(got, []string{"www.a.test", "gone.a.test"}) {
		t.Errorf("the host was asked for %v", got)
	}
}

// fullSocket fails like a full datagram socket on macOS.
type fullSocket struct {
	net.Conn
	failures, writes int
}

func (s *fullSocket) Write(frame []byte) (int, error) {
	if s.writes++; s.writes <= s.failures {
		return 0, &net.OpError{Err: syscall.ENOBUFS}
	}
	return len(frame), nil
}

func TestAFullSocketIsRetriedButNotForEver(t *testing.T) {
	for failures, sent := range map[int]bool{3: true, 1000: false} {
		line := &link{frames: &fullSocket{failures: failures}}
		if err := line.send(guestMAC, header.IPv4ProtocolNumber); (err == nil) != sent {
			t.Errorf("after %d failures: %v", failures, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	discover, _ := dhcpv4.NewDiscovery(net.HardwareAddr(guestMAC))
	question := dnsmessage.Question{Name: wireName("a.test"), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}
	query, _ := (&dnsmessage.Message{Questions: []dnsmessage.Question{question}}).Pack()
	f.Add(dhcpFrame(discover))
	f.Add(udpFrame(egress.GuestAddr().Addr(), netip.AddrPortFrom(egress.GatewayAddr(), portDNS), query))
	f.Add(udpFrame(egress.GuestAddr().Addr(), netip.MustParseAddrPort("203.0.113.1:9"), nil))
	world := egresstest.NewWorld()
	network, frames := serve(f, world.Gate(egresstest.Policy(f, api.NetAllowlist), egress.Proxy{}))
	_ = frames.Close()
	f.Fuzz(func(t *testing.T, frame []byte) {
		network.receive(frame)
		network.names.answer(t.Context(), frame[min(len(frame), udpHeaders):], maxDatagramAnswer)
		if len(world.Dials())+len(world.Lookups()) > 0 {
			t.Fatalf("an empty allowlist let out %v and %v", world.Dials(), world.Lookups())
		}
	})
}
