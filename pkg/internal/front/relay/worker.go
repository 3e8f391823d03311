package relay

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/health"
	"github.com/mirage/mirage/pkg/internal/programs"
)

// WorkerCommand is the hidden command with which mirage serves its own stdin
// and stdout as a worker.
const WorkerCommand = "__worker"

// A worker that answers no ping for pingTimeout counts as frozen.
const (
	pingInterval = time.Second
	pingTimeout  = 10 * time.Second
)

// Worker is an op.Caller that runs calls in a detached copy of this program, so
// that those which become jobs outlive it. The copy is started on first use, and
// again if it dies or freezes. It ends when its front has gone and its jobs are done.
type Worker struct {
	mu      sync.Mutex
	current *probedClient
}

// Call runs one call in the worker. It may take any time, as long as the worker answers pings.
func (w *Worker) Call(ctx context.Context, req op.Request) (op.Result, error) {
	client, err := w.connect()
	if err != nil {
		return op.Result{}, err
	}
	return client.Call(ctx, req)
}

// probedClient is a Client that hangs up on a peer which has stopped answering.
type probedClient struct {
	*Client
	health health.Monitor
	frozen atomic.Bool
}

func newProbedClient(conn io.ReadWriteCloser, interval, timeout time.Duration) (*probedClient, error) {
	client, err := NewClient(conn)
	if err != nil {
		return nil, err
	}
	p := &probedClient{Client: client}
	p.health.Interval, p.health.Timeout = interval, timeout
	p.health.Probe = func() { _, _ = client.session.Ping() }
	p.health.Failure = func() error {
		// A cancelled call waits for the peer's last word, so only this ends it.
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
		frozen := errdefs.New(api.CodeUnavailable, "the worker process has not answered for %s", p.health.Timeout).
			WithHint("The next call gets a new worker. This one may have had its effect, so look before you repeat it.")
		frozen.Retryable = false
		return result, frozen
	}
	return result, err
}

func (w *Worker) connect() (*probedClient, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil && !w.current.Closed() {
		return w.current, nil
	}
	cmd, err := programs.Self(WorkerCommand)
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var conn workerPipes
	if conn.WriteCloser, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if conn.ReadCloser, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	w.current, err = newProbedClient(conn, pingInterval, pingTimeout)
	return w.current, err
}

// workerPipes is a front's end of the connection to its worker.
type workerPipes struct {
	io.ReadCloser
	io.WriteCloser
}

// Close also ends a read, for which a frozen worker would leave it waiting.
func (p workerPipes) Close() error {
	return errors.Join(p.WriteCloser.Close(), p.ReadCloser.Close())
}

// Pipes is a connection made of two pipes.
type Pipes struct {
	io.Reader
	io.WriteCloser
}
