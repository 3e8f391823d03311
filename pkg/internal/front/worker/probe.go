package worker

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/pkg/internal/health"
)

// probedClient is a client that hangs up on a worker which has stopped answering.
type probedClient struct {
	*rpc.Client
	health health.Monitor
	frozen atomic.Bool
}

func newProbedClient(conn net.Conn, interval, timeout time.Duration) (*probedClient, error) {
	client, err := rpc.NewClient(conn)
	if err != nil {
		return nil, err
	}
	p := &probedClient{Client: client}
	p.health.Interval = interval
	p.health.Timeout = timeout
	p.health.Probe = client.Ping
	p.health.Failure = func() error {
		// A cancelled call still waits for its outcome, so only closing the connection ends it.
		p.frozen.Store(true)
		return client.Close()
	}
	return p, nil
}

func (p *probedClient) Call(ctx context.Context, req op.Request) (op.Result, error) {
	_, stop := p.health.Watch(ctx)
	defer stop()
	result, err := p.Client.Call(ctx, req)
	if errdefs.Is(err, api.CodeUnavailable) && p.frozen.Load() {
		const format = "the worker process has not answered for %s"
		frozen := errdefs.New(api.CodeUnavailable, format, p.health.Timeout).
			WithHint("The next call gets a new worker. " +
				"This one may have had its effect, so look before you repeat it.")
		frozen.Retryable = false
		return result, frozen
	}
	return result, err
}
