package netstack

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"github.com/miekg/dns"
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
	query, _ := new(dns.Msg).SetQuestion("a.test.", dns.TypeSOA).Pack()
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
