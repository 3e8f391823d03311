package netstack

import (
	"math"
	"net"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

const leaseSeconds = 30 * 24 * 60 * 60

// answerDHCP offers the one address to whoever asks. It keeps no leases, so a
// fork can renew what its source was given.
func (n *Network) answerDHCP(from tcpip.LinkAddress, message []byte) {
	request, err := dhcpv4.FromBytes(message)
	if err != nil || request.OpCode != dhcpv4.OpcodeBootRequest {
		return
	}
	reply := dhcpReply(request, n.link.mtu)
	if reply == nil {
		return
	}
	to := fromAddr(egress.GuestAddr().Addr())
	if request.IsBroadcast() || reply.MessageType() == dhcpv4.MessageTypeNak {
		to, from = header.IPv4Broadcast, header.EthernetBroadcastAddress
	}
	payload := reply.ToBytes()
	headers := make([]byte, header.IPv4MinimumSize+header.UDPMinimumSize)
	ip := header.IPv4(headers)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(headers) + len(payload)),
		TTL:         64,
		Protocol:    uint8(header.UDPProtocolNumber),
		SrcAddr:     fromAddr(egress.GatewayAddr()),
		DstAddr:     to,
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	header.UDP(headers[header.IPv4MinimumSize:]).Encode(&header.UDPFields{
		SrcPort: dhcpv4.ServerPort,
		DstPort: dhcpv4.ClientPort,
		Length:  uint16(header.UDPMinimumSize + len(payload)),
	})
	_ = n.link.send(from, header.IPv4ProtocolNumber, headers, payload) // the guest asks again
}

func dhcpReply(request *dhcpv4.DHCPv4, mtu int) *dhcpv4.DHCPv4 {
	gateway, guest := net.IP(egress.GatewayAddr().AsSlice()), net.IP(egress.GuestAddr().Addr().AsSlice())
	kind := dhcpv4.MessageTypeOffer
	switch wanted := request.RequestedIPAddress(); {
	case request.MessageType() == dhcpv4.MessageTypeDiscover:
	case request.MessageType() != dhcpv4.MessageTypeRequest:
		return nil
	case wanted.Equal(guest), wanted == nil && request.ClientIPAddr.Equal(guest):
		kind = dhcpv4.MessageTypeAck
	default:
		kind = dhcpv4.MessageTypeNak // a lease from another network, as in an imported disk
	}
	options := []dhcpv4.Modifier{dhcpv4.WithMessageType(kind), dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway))}
	if kind != dhcpv4.MessageTypeNak {
		options = append(options,
			dhcpv4.WithYourIP(guest),
			dhcpv4.WithNetmask(net.CIDRMask(egress.GuestAddr().Bits(), 32)),
			dhcpv4.WithRouter(gateway),
			dhcpv4.WithDNS(gateway),
			dhcpv4.WithLeaseTime(leaseSeconds),
			dhcpv4.WithOption(dhcpv4.Option{Code: dhcpv4.OptionInterfaceMTU, Value: dhcpv4.Uint16(min(mtu, math.MaxUint16))}),
		)
	}
	reply, _ := dhcpv4.NewReplyFromRequest(request, options...) // fails only without entropy, and then is nil
	return reply
}
