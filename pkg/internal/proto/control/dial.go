package control

import (
	"context"
	"errors"
	"net"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
)

// A supervisor answers a probe at once, whatever else it is doing.
const (
	probeInterval = time.Second
	probeTimeout  = 10 * time.Second
	// pingTimeout is for a caller that has another way if there is no answer.
	pingTimeout = 4 * time.Second
)

// Attach connects to a supervisor that any front spawned. The socket's folder
// is private and named at random for one supervisor, so whatever answers there
// is the right one.
func Attach(socket string, protocol int) (*Client, error) {
	conn, err := attach(socket, protocol)
	if err != nil {
		return nil, err
	}
	return newClient(conn, conn.Close), nil
}

func attach(socket string, protocol int) (*grpc.ClientConn, error) {
	if protocol > Protocol {
		return nil, errdefs.New(api.CodeUnsupported, "this VM was started by a newer Mirage").
			WithHint("Upgrade Mirage.")
	}
	// gRPC dials lazily, and would not notice a dead socket before the first call.
	probe, err := net.Dial("unix", socket) //nolint:noctx // a Unix socket answers at once
	if errors.Is(err, syscall.EAGAIN) {
		return nil, unresponsiveError() // it has let its queue of connections fill up
	}
	if err != nil {
		return nil, errdefs.New(api.CodeWrongState, "%w", ErrGone)
	}
	_ = probe.Close()
	return dial(socket)
}

// dial connects with plain gRPC. go-plugin's own client would wait for the peer without a
// deadline in its first call.
func dial(socket string) (*grpc.ClientConn, error) {
	connect := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	return grpc.NewClient("passthrough:///"+pluginName,
		grpc.WithContextDialer(connect),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(windowSize),
		grpc.WithStaticConnWindowSize(windowSize),
		grpc.WithIdleTimeout(0),
	)
}

func newClient(conn grpc.ClientConnInterface, hangUp func() error) *Client {
	c := &Client{conn: conn, hangUp: hangUp, rpc: controlpb.NewSupervisorClient(conn)}
	c.health.Interval = probeInterval
	c.health.Timeout = probeTimeout
	c.health.Probe = func() { _ = c.probe(context.Background()) }
	c.health.Failure = unresponsiveError
	return c
}

// probe asks the health service that go-plugin gives every supervisor.
func (c *Client) probe(ctx context.Context) error {
	service := grpc_health_v1.NewHealthClient(c.conn)
	_, err := service.Check(ctx, &grpc_health_v1.HealthCheckRequest{})
	return err
}

// Ping returns ErrUnresponsive unless the supervisor answers within a few seconds.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pingTimeout, unresponsiveError())
	defer cancel()
	return callError(ctx, c.probe(ctx))
}
