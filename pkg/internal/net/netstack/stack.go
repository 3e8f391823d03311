package netstack

import (
	"errors"
	"net/netip"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/network/ipv4"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

const (
	nic tcpip.NICID = 1
	// tcpBuffer bounds what one flow holds each way. The line to the guest is so
	// short that a larger window gains nothing.
	tcpBuffer = 512 << 10
)

func (n *Network) startStack() error {
	s := stack.New(stack.Options{
		NetworkProtocols:   []stack.NetworkProtocolFactory{ipv4.NewProtocol},
		TransportProtocols: []stack.TransportProtocolFactory{tcp.NewProtocol, udp.NewProtocol},
	})
	if err := configureStack(s, n.link); err != nil {
		s.Close()
		return errors.New(err.String())
	}

	nameServer := tcpip.FullAddress{NIC: nic, Addr: fromAddr(egress.GatewayAddr()), Port: portDNS}
	queries, err := gonet.DialUDP(s, &nameServer, nil, ipv4.ProtocolNumber)
	if err != nil {
		s.Close()
		return err
	}
	go n.names.servePackets(n.ctx, queries)

	forwarder := tcp.NewForwarder(s, tcpBuffer, maxHandshakes, n.serveTCP)
	s.SetTransportProtocolHandler(tcp.ProtocolNumber, forwarder.HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, n.admitUDP)
	n.stack = s
	return nil
}

// configureStack has the stack accept the guest's packets for every destination.
func configureStack(s *stack.Stack, link *link) tcpip.Error {
	if err := setTCPOptions(s); err != nil {
		return err
	}
	if err := s.CreateNIC(nic, link); err != nil {
		return err
	}
	if err := addAddress(s, egress.GatewayAddr(), stack.CanBePrimaryEndpoint); err != nil {
		return err
	}
	// The stack answers a ping only at an address of its own.
	if err := addAddress(s, egress.HostAddr(), stack.NeverPrimaryEndpoint); err != nil {
		return err
	}
	// Together these two let the stack stand in for every destination.
	if err := s.SetPromiscuousMode(nic, true); err != nil {
		return err
	}
	if err := s.SetSpoofing(nic, true); err != nil {
		return err
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})
	return nil
}

func setTCPOptions(s *stack.Stack) tcpip.Error {
	options := []tcpip.SettableTransportProtocolOption{
		&tcpip.TCPSendBufferSizeRangeOption{
			Min: tcp.MinBufferSize, Default: tcpBuffer, Max: tcpBuffer,
		},
		&tcpip.TCPReceiveBufferSizeRangeOption{
			Min: tcp.MinBufferSize, Default: tcpBuffer, Max: tcpBuffer,
		},
		// No segment arrives late on this line, so a closed connection need not wait for any.
		new(tcpip.TCPTimeWaitTimeoutOption(0)),
		// None is reordered either, so RACK's loss detection is turned off. With it, a guest
		// that is merely slow to answer would be sent whole windows again.
		new(tcpip.TCPRecovery(0)),
	}
	for _, option := range options {
		if err := s.SetTransportProtocolOption(tcp.ProtocolNumber, option); err != nil {
			return err
		}
	}
	return nil
}

func addAddress(s *stack.Stack, addr netip.Addr, use stack.PrimaryEndpointBehavior) tcpip.Error {
	address := tcpip.ProtocolAddress{
		Protocol:          ipv4.ProtocolNumber,
		AddressWithPrefix: fromAddr(addr).WithPrefix(),
	}
	return s.AddProtocolAddress(nic, address, stack.AddressProperties{PEB: use})
}

// destination returns where the guest wants to connect, which is the stack's local end.
func destination(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(toAddr(id.LocalAddress), id.LocalPort)
}
