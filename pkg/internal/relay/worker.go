package relay

import (
	"context"
	"io"
	"sync"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/programs"
)

// WorkerCommand is the hidden command with which mirage serves its own stdin
// and stdout as a worker.
const WorkerCommand = "__worker"

// Worker is an op.Caller that runs calls in a detached copy of this program, so
// that those which become jobs outlive it. The copy is started on first use, and
// again if it dies. It ends when its front has gone and its jobs are done.
type Worker struct {
	mu     sync.Mutex
	client *Client
}

// Call runs one call in the worker.
func (w *Worker) Call(ctx context.Context, req op.Request) (op.Result, error) {
	client, err := w.connect()
	if err != nil {
		return op.Result{}, err
	}
	return client.Call(ctx, req)
}

func (w *Worker) connect() (*Client, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.client != nil && !w.client.Closed() {
		return w.client, nil
	}
	cmd, err := programs.Self(WorkerCommand)
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	var conn Pipes
	if conn.WriteCloser, err = cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if conn.Reader, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	w.client, err = NewClient(conn)
	return w.client, err
}

// Pipes is a connection made of two pipes.
type Pipes struct {
	io.Reader
	io.WriteCloser
}
