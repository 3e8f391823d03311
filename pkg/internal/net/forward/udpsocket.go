package forward

import (
	"net"
	"net/netip"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// A client drops a reply that comes from another address than it wrote to. A socket that listens
// on all addresses therefore asks the kernel where each datagram went, and replies from there.

const (
	// maxDatagram is the most that UDP's length field allows.
	maxDatagram = 65535
	// socketBuffer takes a burst. A Mac also refuses to send a datagram larger than the buffer.
	socketBuffer = 4 * maxDatagram
	// controlSize is room for the control message with a datagram's destination.
	controlSize = 128
)

// listenUDP keeps to one family of addresses, since their control messages differ.
func listenUDP(address netip.AddrPort) (*net.UDPConn, error) {
	network := "udp6"
	if address.Addr().Is4() {
		network = "udp4"
	}
	socket, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	// Where one of these fails, the forward still serves nearly every client.
	_ = socket.SetWriteBuffer(socketBuffer)
	_ = socket.SetReadBuffer(socketBuffer)
	switch address.Addr() {
	case netip.IPv4Unspecified():
		_ = ipv4.NewPacketConn(socket).SetControlMessage(ipv4.FlagDst, true)
	case netip.IPv6Unspecified():
		_ = ipv6.NewPacketConn(socket).SetControlMessage(ipv6.FlagDst, true)
	}
	return socket, nil
}

// udpClient is one client of one socket.
type udpClient struct {
	socket *net.UDPConn
	remote netip.AddrPort
	// local is the address that it wrote to. It is zero if the socket has only one.
	local netip.Addr
}

// receive reads the next datagram into buffer.
func receive(socket *net.UDPConn, buffer []byte) (datagram []byte, from udpClient, err error) {
	var control [controlSize]byte
	size, controlLen, _, remote, err := socket.ReadMsgUDPAddrPort(buffer, control[:])
	if err != nil {
		return nil, udpClient{}, err
	}
	from = udpClient{socket: socket, remote: remote}
	var v4 ipv4.ControlMessage
	var v6 ipv6.ControlMessage
	if remote.Addr().Is4() && v4.Parse(control[:controlLen]) == nil {
		from.local, _ = netip.AddrFromSlice(v4.Dst.To4())
	} else if v6.Parse(control[:controlLen]) == nil {
		from.local, _ = netip.AddrFromSlice(v6.Dst)
	}
	return buffer[:size], from, nil
}

// reply drops a datagram that it cannot send, as a network would.
func (c udpClient) reply(datagram []byte) {
	if c.local.IsValid() {
		control := (&ipv6.ControlMessage{Src: c.local.AsSlice()}).Marshal()
		if c.local.Is4() {
			control = (&ipv4.ControlMessage{Src: c.local.AsSlice()}).Marshal()
		}
		// This fails if the client wrote to a broadcast address, which cannot be a source.
		if _, _, err := c.socket.WriteMsgUDPAddrPort(datagram, control, c.remote); err == nil {
			return
		}
	}
	_, _ = c.socket.WriteToUDPAddrPort(datagram, c.remote)
}
