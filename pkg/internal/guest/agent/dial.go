package agent

import (
	"context"
	"io"
	"net"
	"net/netip"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// dial joins the call to a server on the guest's loopback. Each direction ends
// on its own, and the call when the host hangs up.
func (s *Server) dial(c *call, request wire.Dial) error {
	server, err := dialLoopback(request.Port)
	if err != nil {
		return err
	}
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

func dialLoopback(port int) (*net.TCPConn, error) {
	if port < 1 || port > 65535 {
		return nil, errdefs.New(api.CodeInvalidArgument, "%d is not a TCP port", port)
	}
	dialer := net.Dialer{KeepAlive: -1}
	loopbacks := []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}
	var firstErr error
	for _, address := range loopbacks {
		remote := netip.AddrPortFrom(address, uint16(port))
		conn, err := dialer.DialTCP(context.Background(), "tcp", netip.AddrPort{}, remote)
		if err == nil {
			return conn, nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	return nil, errdefs.New(api.CodeUnavailable,
		"nothing in the guest answers on port %d: %w", port, firstErr).
		WithHint("Start the server there, listening on localhost or on all addresses.")
}
