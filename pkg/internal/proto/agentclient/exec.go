package agentclient

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// How often, and how soon, Exec returns to a command whose stream broke.
const (
	reattachTries = 5
	reattachPause = 100 * time.Millisecond
)

// Stdio connects a command to its caller. Every field may be nil.
type Stdio struct {
	// Stdin is read in the background. A Read that blocks outlasts Exec.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Resize and Signals act on the command while it runs.
	Resize  <-chan wire.Size
	Signals <-chan wire.Signal
	// Started gets the id of the command's process, once and before any output. It is not called
	// for a program that could not start, nor by an older agent.
	Started func(pid int)
}

// Exec runs a command to its end. The command and all it started are killed
// when ctx ends or a write of its output fails. When the stream breaks, Exec
// takes the command up again where it was; it never starts it twice.
func (c *Client) Exec(ctx context.Context, exec wire.Exec, stdio Stdio) (wire.Exit, error) {
	if exec.ID == "" {
		exec.ID = rand.Text()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	request := wire.Attach{Exec: exec, Stdin: stdio.Stdin != nil, WantsPID: stdio.Started != nil}
	run := &execution{stdio: stdio, request: request}
	if stdio.Stdin != nil {
		run.input = newInput(ctx, stdio.Stdin, cancel)
	}
	stream, err := begin(ctx, c, wire.CallExec, run.request)
	if err != nil {
		return wire.Exit{}, err
	}
	run.watchdog = newWatchdog(exec.Timeout, cancel)
	defer run.watchdog.stop()
	exit, err := run.follow(ctx, stream)
	if errors.Is(err, wire.ErrBroken) {
		exit, err = run.reattach(ctx, c, err)
	}
	err = causeOr(ctx, err)
	if errors.Is(err, errOverdue) {
		return wire.Exit{
			Code:      wire.ExitTimedOut,
			TimedOut:  true,
			Reason:    err.Error(),
			LostBytes: run.lost,
		}, nil
	}
	return exit, err
}

// execution is what the host knows of one command, across streams.
type execution struct {
	stdio   Stdio
	request wire.Attach
	input   *input
	// lost counts the output that the guest dropped while no host was attached.
	lost     int64
	watchdog *watchdog
	// receiving is held while output is counted and delivered, so that a Follower
	// can read its position meanwhile.
	receiving sync.Mutex
}

// reattach follows the command on new streams. It returns cause after reattachTries streams in
// a row that brought no output.
func (e *execution) reattach(ctx context.Context, c *Client, cause error) (wire.Exit, error) {
	e.request.Exec = wire.Exec{ID: e.request.Exec.ID}
	e.request.Resume = true
	for try := 0; try < reattachTries; try++ {
		select {
		case <-time.After(time.Duration(try) * reattachPause):
		case <-ctx.Done():
			return wire.Exit{}, cause
		}
		if e.input != nil {
			e.request.InputOffset = e.input.rewind()
		}
		stream, err := begin(ctx, c, wire.CallExec, e.request)
		if err != nil {
			continue
		}
		before := e.request.OutputOffset
		exit, err := e.follow(ctx, stream)
		if errdefs.Is(err, api.CodeNotFound) {
			return exit, commandLost()
		}
		if !errors.Is(err, wire.ErrBroken) {
			return exit, err
		}
		if e.request.OutputOffset > before {
			try = 0
		}
	}
	return wire.Exit{}, cause
}

func commandLost() error {
	return errdefs.New(api.CodeAgentUnreachable,
		"the command was lost: the guest or its agent started afresh while it ran").
		WithHint("See why with `mirage logs NAME --source console` (vm_logs), then run it again.")
}

// follow serves one stream until the command or the stream ends.
func (e *execution) follow(ctx context.Context, stream *exchange) (wire.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer stream.Close()
	if e.input != nil {
		go e.input.send(ctx, stream.Conn, e.request.InputOffset)
	}
	if e.stdio.Resize != nil || e.stdio.Signals != nil {
		go e.sendControls(ctx, stream.Conn)
	}
	for {
		kind, payload, err := stream.ReadFrame()
		if err != nil {
			return wire.Exit{}, err
		}
		var exit *wire.Exit
		switch kind {
		case wire.KindData:
			err = e.deliver(e.stdio.Stdout, payload)
		case wire.KindStderr:
			err = e.deliver(e.stdio.Stderr, payload)
		case wire.KindMessage:
			exit, err = e.handleEvent(payload)
		default:
			err = wire.Unexpected(kind)
		}
		if err != nil {
			return wire.Exit{}, err
		}
		if exit != nil {
			return *exit, nil
		}
	}
}

func (e *execution) deliver(to io.Writer, output []byte) (err error) {
	e.receiving.Lock()
	defer e.receiving.Unlock()
	e.request.OutputOffset += int64(len(output))
	if to != nil {
		e.watchdog.pauseDuring(func() { _, err = to.Write(output) })
	}
	return err
}

// handleEvent takes in an event, and returns the exit if it holds one.
func (e *execution) handleEvent(payload []byte) (*wire.Exit, error) {
	var event wire.ExecEvent
	if err := wire.Unmarshal(payload, &event); err != nil {
		return nil, err
	}
	if e.input != nil {
		e.input.acknowledge(event.InputOffset)
	}
	if e.request.WantsPID && event.PID > 0 && event.PID <= math.MaxInt32 {
		e.request.WantsPID = false
		e.stdio.Started(event.PID)
	}
	e.receiving.Lock()
	defer e.receiving.Unlock()
	e.request.OutputOffset += max(event.Skipped, 0)
	e.lost += max(event.Skipped, 0)
	exit := event.Exit
	if exit == nil {
		return nil, nil
	}
	// The host's own exit status has eight bits, and 256 must not read as success.
	if exit.Code < 0 || exit.Code > 255 {
		exit.Code = 255
	}
	exit.Reason = wire.Printable(exit.Reason)
	exit.LostBytes = e.lost
	return exit, nil
}

func (e *execution) sendControls(ctx context.Context, conn *wire.Conn) {
	defer panics.Log()
	// A channel that has closed is set to nil, on which select waits for ever.
	resize := e.stdio.Resize
	signals := e.stdio.Signals
	for {
		var control wire.ExecControl
		select {
		case size, open := <-resize:
			if !open {
				resize = nil
				continue
			}
			control.Resize = &size
		case signal, open := <-signals:
			if !open {
				signals = nil
				continue
			}
			control.Signal = signal
		case <-ctx.Done():
			return
		}
		if conn.Send(&control) != nil {
			return
		}
	}
}
