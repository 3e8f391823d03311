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
			_ = c.Fail(errdefs.New(api.CodeUnavailable, "the server in the guest dropped the connection: %w", err))
		} else {
			_ = c.CloseWrite()
		}
	}()
	if _, err := io.Copy(server, c); err == nil {
		_ = server.CloseWrite()
	} else if _, err := io.Copy(io.Discard, c); err != nil {
		// Until here, the answer of a server that stopped reading could still go out.
		c.interrupt()
		return nil
	}
	c.awaitHangUp()
	return nil
}

func dialLoopback(port int) (*net.TCPConn, error) {
	if port < 1 || port > 65535 {
		return nil, errdefs.New(api.CodeInvalidArgument, "%d is not a TCP port", port)
	}
	dialer := net.Dialer{KeepAlive: -1}
	var first error
	for _, address := range []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()} {
		conn, err := dialer.DialTCP(context.Background(), "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, uint16(port)))
		if err == nil {
			return conn, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, errdefs.New(api.CodeUnavailable, "nothing in the guest answers on port %d: %w", port, first).
		WithHint("Start the server there, listening on localhost or on all addresses.")
}
