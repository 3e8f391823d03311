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
		n.link.fromGuest.Add(uint64(size))
		n.receive(frame[:size])
	}
}

// receive handles one Ethernet frame. With only two parties on the link that takes little,
// and doing it here spares the stack a neighbour table and its timers.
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

// receiveIP answers DHCP, and hands the stack the packets that it should see.
func (n *Network) receiveIP(from tcpip.LinkAddress, packet header.IPv4) {
	// Even a guest without a network gets a lease: a distribution's boot would wait minutes
	// for one.
	if isDHCP(packet) {
		n.answerDHCP(from, header.UDP(packet.Payload()).Payload())
		return
	}
	if !n.gate.Policy().Online() || !isForStack(packet) {
		return
	}
	if n.stack == nil {
		if err := n.startStack(); err != nil {
			return
		}
	}
	n.link.deliver(from, packet)
}

func isForStack(packet header.IPv4) bool {
	to := toAddr(packet.DestinationAddress())
	switch {
	case toAddr(packet.SourceAddress()) != egress.GuestAddr().Addr():
		return false
	case isOwnAddress(to):
		return true
	case !to.IsGlobalUnicast() && !to.IsLinkLocalUnicast(), egress.GuestAddr().Contains(to):
		// Nobody else is on the guest's network to hear a broadcast or a multicast.
		return false
	default:
		// The stack would answer a ping in the name of any host.
		return packet.TransportProtocol() != header.ICMPv4ProtocolNumber
	}
}

// isOwnAddress reports whether addr is one of the two that Mirage has on the guest's network.
func isOwnAddress(addr netip.Addr) bool {
	return addr == egress.GatewayAddr() || addr == egress.HostAddr()
}

func isDHCP(packet header.IPv4) bool {
	if packet.TransportProtocol() != header.UDPProtocolNumber || packet.FragmentOffset() != 0 {
		return false
	}
	datagram := header.UDP(packet.Payload())
	return len(datagram) >= header.UDPMinimumSize && datagram.DestinationPort() == dhcpv4.ServerPort
}

func (n *Network) answerARP(from tcpip.LinkAddress, request header.ARP) {
	if !request.IsValid() || request.Op() != header.ARPRequest {
		return
	}
	if wanted, _ := netip.AddrFromSlice(request.ProtocolAddressTarget()); !isOwnAddress(wanted) {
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
