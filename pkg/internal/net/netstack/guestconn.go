package netstack

import (
	"context"
	"errors"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"
)

// keepAliveIdle is the silence after which a connection is probed. That finds the ones that
// the guest has forgotten in a reboot.
const keepAliveIdle = 2 * time.Minute

// guestConn is the stack's end of a guest's TCP connection.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
}

// accept completes the guest's handshake. It calls broken if the guest resets the connection
// or vanishes, because at that moment nothing may be reading from it.
func accept(request *tcp.ForwarderRequest, broken context.CancelFunc) (*guestConn, error) {
	var events waiter.Queue
	endpoint, err := request.CreateEndpoint(&events)
	request.Complete(err != nil)
	if err != nil {
		return nil, errors.New(err.String())
	}
	endpoint.SocketOptions().SetKeepAlive(true)
	_ = endpoint.SetSockOpt(new(tcpip.KeepaliveIdleOption(keepAliveIdle)))
	failure := waiter.NewFunctionEntry(waiter.EventErr, func(waiter.EventMask) {
		if tcp.EndpointState(endpoint.State()) == tcp.StateError {
			broken()
		}
	})
	events.EventRegister(&failure)
	return &guestConn{TCPConn: gonet.NewTCPConn(&events, endpoint), endpoint: endpoint}, nil
}

// SetLinger lets splice.Abort reset the connection.
func (c *guestConn) SetLinger(seconds int) error {
	linger := tcpip.LingerOption{Enabled: true, Timeout: time.Duration(seconds) * time.Second}
	c.endpoint.SocketOptions().SetLinger(linger)
	return nil
}
