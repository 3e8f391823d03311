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
	toIP := fromAddr(egress.GuestAddr().Addr())
	toMAC := from
	if request.IsBroadcast() || reply.MessageType() == dhcpv4.MessageTypeNak {
		toIP = header.IPv4Broadcast
		toMAC = header.EthernetBroadcastAddress
	}
	payload := reply.ToBytes()
	headers := dhcpHeaders(toIP, len(payload))
	_ = n.link.send(toMAC, header.IPv4ProtocolNumber, headers, payload) // the guest asks again
}

// dhcpHeaders returns the IP and UDP headers of a reply. DHCP does not go through the
// stack, which starts only with the guest's first other packet.
func dhcpHeaders(to tcpip.Address, payloadSize int) []byte {
	headers := make([]byte, header.IPv4MinimumSize+header.UDPMinimumSize)
	ip := header.IPv4(headers)
	ip.Encode(&header.IPv4Fields{
		TotalLength: uint16(len(headers) + payloadSize),
		TTL:         64,
		Protocol:    uint8(header.UDPProtocolNumber),
		SrcAddr:     fromAddr(egress.GatewayAddr()),
		DstAddr:     to,
	})
	ip.SetChecksum(^ip.CalculateChecksum())
	header.UDP(headers[header.IPv4MinimumSize:]).Encode(&header.UDPFields{
		SrcPort: dhcpv4.ServerPort,
		DstPort: dhcpv4.ClientPort,
		Length:  uint16(header.UDPMinimumSize + payloadSize),
	})
	return headers
}

// dhcpReply returns nil for a message that needs no answer.
func dhcpReply(request *dhcpv4.DHCPv4, mtu int) *dhcpv4.DHCPv4 {
	gateway := net.IP(egress.GatewayAddr().AsSlice())
	guest := net.IP(egress.GuestAddr().Addr().AsSlice())
	kind, ok := dhcpReplyType(request, guest)
	if !ok {
		return nil
	}
	options := []dhcpv4.Modifier{
		dhcpv4.WithMessageType(kind),
		dhcpv4.WithOption(dhcpv4.OptServerIdentifier(gateway)),
	}
	if kind != dhcpv4.MessageTypeNak {
		options = append(options,
			dhcpv4.WithYourIP(guest),
			dhcpv4.WithNetmask(net.CIDRMask(egress.GuestAddr().Bits(), 32)),
			dhcpv4.WithRouter(gateway),
			dhcpv4.WithDNS(gateway),
			dhcpv4.WithLeaseTime(leaseSeconds),
			dhcpv4.WithOption(dhcpv4.Option{
				Code:  dhcpv4.OptionInterfaceMTU,
				Value: dhcpv4.Uint16(min(mtu, math.MaxUint16)),
			}),
		)
	}
	// This fails only without entropy, and then reply is nil.
	reply, _ := dhcpv4.NewReplyFromRequest(request, options...)
	return reply
}

func dhcpReplyType(request *dhcpv4.DHCPv4, guest net.IP) (kind dhcpv4.MessageType, ok bool) {
	switch request.MessageType() {
	case dhcpv4.MessageTypeDiscover:
		return dhcpv4.MessageTypeOffer, true
	case dhcpv4.MessageTypeRequest:
		wanted := request.RequestedIPAddress()
		if wanted == nil {
			wanted = request.ClientIPAddr // a renewal
		}
		if !wanted.Equal(guest) {
			// It has a lease from another network, as an imported disk may.
			return dhcpv4.MessageTypeNak, true
		}
		return dhcpv4.MessageTypeAck, true
	default:
		return dhcpv4.MessageTypeNone, false
	}
}
