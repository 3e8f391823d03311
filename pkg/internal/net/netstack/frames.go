package netstack

import (
	"net/netip"

	"github.com/insomniacslk/dhcp/dhcpv4"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

// gatewayMAC is the same in every VM, so a fork's ARP cache stays true.
const gatewayMAC tcpip.LinkAddress = "\x02\x6d\x69\x72\x61\x01"

func (n *Network) readFrames() {
	frame := make([]byte, header.EthernetMinimumSize+n.link.mtu)
	for {
		size, err := n.link.frames.Read(frame)
		if err != nil {
			return
		}
		n.receive(frame[:size])
	}
}

// receive is all the Ethernet that a link with two parties needs. It spares the
// stack a neighbour table and its timers.
func (n *Network) receive(frame header.Ethernet) {
	if len(frame) < header.EthernetMinimumSize {
		return
	}
	payload := frame[header.EthernetMinimumSize:]
	switch frame.Type() {
	case header.ARPProtocolNumber:
		n.answerARP(frame.SourceAddress(), header.ARP(payload))
	case header.IPv4ProtocolNumber:
		if packet := header.IPv4(payload); packet.IsValid(len(packet)) {
			n.receiveIP(frame.SourceAddress(), packet[:packet.TotalLength()])
		}
	}
}

func (n *Network) receiveIP(from tcpip.LinkAddress, packet header.IPv4) {
	source, to := toAddr(packet.SourceAddress()), toAddr(packet.DestinationAddress())
	local := to == egress.GatewayAddr() || to == egress.HostAddr()
	switch protocol := packet.TransportProtocol(); {
	case protocol == header.UDPProtocolNumber && isDHCP(packet):
		n.answerDHCP(from, header.UDP(packet.Payload()).Payload())
	case !n.gate.Policy().Online():
		// Even so it gets a lease, for which a distribution's boot would wait minutes.
	case source != egress.GuestAddr().Addr():
	case !local && (!to.IsGlobalUnicast() && !to.IsLinkLocalUnicast() || egress.GuestAddr().Contains(to)):
		// Broadcasts and multicasts are chatter that nobody is here to hear.
	case protocol == header.ICMPv4ProtocolNumber && !local:
		// The stack would answer a ping in the name of any host.
	default:
		if n.stack == nil && n.startStack() != nil {
			return
		}
		n.link.deliver(from, packet)
	}
}

func isDHCP(packet header.IPv4) bool {
	datagram := header.UDP(packet.Payload())
	return packet.FragmentOffset() == 0 && len(datagram) >= header.UDPMinimumSize && datagram.DestinationPort() == dhcpv4.ServerPort
}

func (n *Network) answerARP(from tcpip.LinkAddress, request header.ARP) {
	if !request.IsValid() || request.Op() != header.ARPRequest {
		return
	}
	if wanted, _ := netip.AddrFromSlice(request.ProtocolAddressTarget()); wanted != egress.GatewayAddr() && wanted != egress.HostAddr() {
		return
	}
	reply := make(header.ARP, header.ARPSize)
	reply.SetIPv4OverEthernet()
	reply.SetOp(header.ARPReply)
	copy(reply.HardwareAddressSender(), gatewayMAC)
	copy(reply.ProtocolAddressSender(), request.ProtocolAddressTarget())
	copy(reply.HardwareAddressTarget(), request.HardwareAddressSender())
	copy(reply.ProtocolAddressTarget(), request.ProtocolAddressSender())
	_ = n.link.send(from, header.ARPProtocolNumber, reply) // the guest asks again
}

func toAddr(address tcpip.Address) netip.Addr { return netip.AddrFrom4(address.As4()) }

func fromAddr(addr netip.Addr) tcpip.Address { return tcpip.AddrFrom4(addr.As4()) }
