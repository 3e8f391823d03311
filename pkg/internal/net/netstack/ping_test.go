package netstack

import (
	"net/netip"
	"testing"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
)

func pingFrame(to netip.Addr) []byte {
	frame := make([]byte, header.EthernetMinimumSize+header.IPv4MinimumSize+header.ICMPv4MinimumSize)
	header.Ethernet(frame).Encode(&header.EthernetFields{
		SrcAddr: guestMAC, DstAddr: gatewayMAC, Type: header.IPv4ProtocolNumber,
	})
	ip := header.IPv4(frame[header.EthernetMinimumSize:])
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(ip)), TTL: 64, Protocol: uint8(header.ICMPv4ProtocolNumber),
		SrcAddr: fromAddr(egress.GuestAddr().Addr()), DstAddr: fromAddr(to),
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	echo := header.ICMPv4(ip.Payload())
	echo.SetType(header.ICMPv4Echo)
	echo.SetChecksum(header.ICMPv4Checksum(echo, 0))
	return frame
}

func TestOnlyTheGatewayAndTheHostAnswerAPing(t *testing.T) {
	_, frames := serve(t, egresstest.NewWorld().Gate(egresstest.Policy(t, api.NetPublic), egress.Proxy{}))
	_ = frames.SetDeadline(time.Now().Add(10 * time.Second))
	for _, to := range []netip.Addr{egress.GatewayAddr(), egress.HostAddr()} {
		_, _ = frames.Write(pingFrame(netip.MustParseAddr("203.0.113.1")))
		_, _ = frames.Write(pingFrame(to))
		frame := make([]byte, testMTU)
		if _, err := frames.Read(frame); err != nil {
			t.Fatalf("no answer from %s: %v", to, err)
		}
		ip := header.IPv4(frame[header.EthernetMinimumSize:])
		from, kind := toAddr(ip.SourceAddress()), header.ICMPv4(ip.Payload()).Type()
		if from != to || kind != header.ICMPv4EchoReply {
			t.Fatalf("a ping of %s got type %d from %s", to, kind, from)
		}
	}
}
