// Package worker runs calls in a detached copy of this program, so that those which become
// jobs outlive the MCP server or the command that made them.
package worker

import (
	"context"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/socketpair"
)

// Command is the hidden command with which mirage becomes a worker.
const Command = "__worker"

// detachAfter is within the shortest time-out of any known MCP client.
const detachAfter = 50 * time.Second

// A worker that answers no ping for pingTimeout counts as frozen.
const (
	pingInterval = time.Second
	pingTimeout  = 10 * time.Second
)

// Worker is the op.Caller of such a process. That is started on first use, and again if it
// dies or freezes. It ends when its front has gone and its jobs are done.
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

func (w *Worker) connect() (*probedClient, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil && !w.current.Closed() {
		return w.current, nil
	}
	if w.current != nil {
		_ = w.current.Close()
	}
	conn, err := spawn()
	if err != nil {
		return nil, err
	}
	w.current, err = newProbedClient(conn, pingInterval, pingTimeout)
	return w.current, err
}

// spawn starts a worker whose stdin is the other end of the connection.
func spawn() (net.Conn, error) {
	cmd, err := programs.Self(Command)
	if err != nil {
		return nil, err
	}
	ours, theirs, err := socketpair.Stream()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cmd.Stdin = theirs
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		_ = ours.Close()
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	return ours, nil
}

// Serve is the worker's own main function.
func Serve(ctx context.Context) error {
	conn, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	if err := detachStdin(); err != nil {
		return err
	}
	calls, err := engine.New(engine.Options{DetachAfter: detachAfter, KeepsSpares: true, UsesFleet: true})
	if err != nil {
		return err
	}
	defer calls.Close()
	rpc.Serve(ctx, conn, calls)
	return nil
}

// detachStdin lets go of the socket's second descriptor, which would keep the front from
// seeing the connection end.
func detachStdin() error {
	null, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer null.Close()
	return unix.Dup2(int(null.Fd()), unix.Stdin)
}
