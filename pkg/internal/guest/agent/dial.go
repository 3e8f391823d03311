package agent

import (
	"context"
	"io"
	"iter"
	"net"
	"net/netip"
	"runtime"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// dial joins the call to a server in the guest.
func (s *Server) dial(c *call, request wire.Dial) error {
	if err := checkPort(request.Port); err != nil {
		return err
	}
	server, err := dialLocal(request.Port, dialTCP)
	if err != nil {
		return err
	}
	return relay(c, server)
}

// socket is a TCP or a Unix connection.
type socket interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// relay replies, and then joins the call to a connection, which it closes. Each direction ends
// on its own, and the call when the host hangs up.
func relay(c *call, server socket) error {
	defer server.Close()
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	go func() {
		if _, err := io.Copy(c, server); err != nil {
			_ = c.Fail(errdefs.New(api.CodeUnavailable,
				"the server in the guest dropped the connection: %w", err))
			return
		}
		_ = c.CloseWrite()
	}()
	if _, err := io.Copy(server, c); err == nil {
		_ = server.CloseWrite()
		c.awaitHangUp()
		return nil
	}
	// The server may have stopped reading and still be answering. So the call goes on, and
	// what the host sends is discarded.
	if _, err := io.Copy(io.Discard, c); err != nil {
		c.interrupt()
		return nil //nolint:nilerr // The host has hung up, so no error can reach it.
	}
	c.awaitHangUp()
	return nil
}

// firewallTimeout ends the wait for an address whose packets the guest's firewall drops.
const firewallTimeout = 5 * time.Second

func dialTCP(address netip.AddrPort) (*net.TCPConn, error) {
	return dialTCPWithin(firewallTimeout, address)
}

func dialTCPWithin(timeout time.Duration, address netip.AddrPort) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAlive: -1}
	if !address.Addr().IsLoopback() {
		dialer.Timeout = timeout
	}
	return dialer.DialTCP(context.Background(), "tcp", netip.AddrPort{}, address)
}

func checkPort(port int) error {
	if port < 1 || port > 65535 {
		return errdefs.New(api.CodeInvalidArgument, "%d is not a port", port)
	}
	return nil
}

// dialLocal tries a port at each of the guest's addresses, until one has a server.
func dialLocal[Conn net.Conn](port int, dial func(netip.AddrPort) (Conn, error)) (none Conn, _ error) {
	var firstErr error
	for address := range localAddresses() {
		conn, err := dial(netip.AddrPortFrom(address, uint16(port)))
		if err == nil {
			return conn, nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return none, errNoServer(port, firstErr)
}

// localAddresses yields the loopback's addresses, and only then looks up the others. Some servers
// listen only where the host name leads, or on the address of the network card.
func localAddresses() iter.Seq[netip.Addr] {
	return func(yield func(netip.Addr) bool) {
		if !yield(netip.AddrFrom4([4]byte{127, 0, 0, 1})) || !yield(netip.IPv6Loopback()) {
			return
		}
		// On macOS, nothing answers at the rest of 127.0.0.0/8.
		if runtime.GOOS == "linux" && !yield(netip.MustParseAddr(hostnameAddress)) {
			return
		}
		for _, address := range globalAddresses() {
			if !yield(address) {
				return
			}
		}
	}
}

func errNoServer(port int, cause error) error {
	return errdefs.New(api.CodeUnavailable, "nothing in the guest answers on port %d: %w", port, cause).
		WithHint("Start the server there.")
}
