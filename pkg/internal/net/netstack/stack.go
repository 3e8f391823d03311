package netstack

import (
	"cmp"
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
	gateway := fromAddr(egress.GatewayAddr())
	host := tcpip.ProtocolAddress{
		Protocol: ipv4.ProtocolNumber, AddressWithPrefix: fromAddr(egress.HostAddr()).WithPrefix(),
	}
	if err := cmp.Or(
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPSendBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: tcpBuffer, Max: tcpBuffer}),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, &tcpip.TCPReceiveBufferSizeRangeOption{Min: tcp.MinBufferSize, Default: tcpBuffer, Max: tcpBuffer}),
		// No segment lingers on this line, and none is reordered. A guest that is
		// merely slow to answer would make RACK's probes resend whole windows.
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPTimeWaitTimeoutOption(0))),
		s.SetTransportProtocolOption(tcp.ProtocolNumber, new(tcpip.TCPRecovery(0))),
		s.CreateNIC(nic, n.link),
		s.AddProtocolAddress(nic, tcpip.ProtocolAddress{Protocol: ipv4.ProtocolNumber, AddressWithPrefix: gateway.WithPrefix()}, stack.AddressProperties{}),
		// The stack answers a ping only at an address of its own.
		s.AddProtocolAddress(nic, host, stack.AddressProperties{PEB: stack.NeverPrimaryEndpoint}),
		// Together these let the stack stand in for every destination.
		s.SetPromiscuousMode(nic, true),
		s.SetSpoofing(nic, true),
	); err != nil {
		s.Close()
		return errors.New(err.String())
	}
	s.SetRouteTable([]tcpip.Route{{Destination: header.IPv4EmptySubnet, NIC: nic}})

	queries, err := gonet.DialUDP(s, &tcpip.FullAddress{NIC: nic, Addr: gateway, Port: portDNS}, nil, ipv4.ProtocolNumber)
	if err != nil {
		s.Close()
		return err
	}
	go n.names.servePackets(n.ctx, queries)

	s.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(s, tcpBuffer, maxHandshakes, n.serveTCP).HandlePacket)
	s.SetTransportProtocolHandler(udp.ProtocolNumber, n.admitUDP)
	n.stack = s
	return nil
}

func destination(id stack.TransportEndpointID) netip.AddrPort {
	return netip.AddrPortFrom(toAddr(id.LocalAddress), id.LocalPort)
}
