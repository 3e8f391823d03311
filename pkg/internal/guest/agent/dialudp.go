package agent

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// refusalWait is how long a first datagram is given to be refused. Linux refuses it while it is
// being sent. A reply ends the wait, so only a sender that expects none is held up.
const refusalWait = 100 * time.Millisecond

// dialUDP joins the call to a UDP server in the guest, until the host hangs up.
func (s *Server) dialUDP(c *call, request wire.Dial) error {
	if err := checkPort(request.Port); err != nil {
		return err
	}
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	first, err := c.ReadDatagram()
	if err != nil {
		return nil //nolint:nilerr // The host has hung up, so no error can reach it.
	}
	buffer := make([]byte, wire.MaxDatagram)
	server, err := dialLocal(request.Port, func(address netip.AddrPort) (*net.UDPConn, error) {
		return sendFirst(c, address, first, buffer)
	})
	if err != nil {
		return err
	}
	defer server.Close()

	go func() {
		for {
			if err := relayReply(c, server, buffer); err != nil {
				if !errors.Is(err, net.ErrClosed) {
					_ = c.Fail(errNoServer(request.Port, err))
				}
				return
			}
		}
	}()
	for {
		datagram, err := c.ReadDatagram()
		if err != nil {
			c.interrupt()
			return nil //nolint:nilerr // The host has hung up, so no error can reach it.
		}
		// Any other failure only loses this datagram.
		if _, err := server.Write(datagram); errors.Is(err, syscall.ECONNREFUSED) {
			return errNoServer(request.Port, err)
		}
	}
}

// sendFirst finds out whether a server listens at an address, by sending it a flow's first datagram.
func sendFirst(c *call, address netip.AddrPort, datagram, buffer []byte) (*net.UDPConn, error) {
	server, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	_ = server.SetWriteBuffer(2 * wire.MaxDatagram) // macOS sends no datagram larger than that
	if _, err = server.Write(datagram); err == nil {
		_ = server.SetReadDeadline(time.Now().Add(refusalWait))
		err = relayReply(c, server, buffer)
		_ = server.SetReadDeadline(time.Time{})
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		_ = server.Close()
		return nil, err
	}
	return server, nil
}

// relayReply passes the server's next datagram to the host. It returns only the server's
// errors, since the call's reader notices a host that has gone.
func relayReply(c *call, server *net.UDPConn, buffer []byte) error {
	size, err := server.Read(buffer)
	if err != nil {
		return err
	}
	_ = c.WriteDatagram(buffer[:size])
	return nil
}
