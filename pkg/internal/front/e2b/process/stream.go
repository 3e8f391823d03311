package process

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// defaultKeepalive is for a client that asks for no interval.
const defaultKeepalive = 90 * time.Second

var errPaused = errors.New("the sandbox has been paused")

// stream sends the events of one process to one client.
type stream struct {
	process   *process
	keepalive time.Duration

	mu sync.Mutex
	to *replies
	// idle sends a keepalive event. It is nil until the start event has been sent.
	idle   *time.Timer
	closed bool
}

func newStream(to *replies, header http.Header, p *process) *stream {
	s := &stream{process: p, to: to, keepalive: defaultKeepalive}
	if seconds, err := strconv.ParseUint(header.Get("Keepalive-Ping-Interval"), 10, 16); err == nil && seconds > 0 {
		s.keepalive = time.Duration(seconds) * time.Second
	}
	return s
}

// close must come before the procedure returns, since nothing may be sent afterwards.
func (s *stream) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.idle != nil {
		s.idle.Stop()
	}
}

// send puts a start event first, if there has been none. That has no pid for a program that
// could not start, or in a guest whose agent is too old to tell it.
func (s *stream) send(e event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return context.Canceled
	}
	if s.idle == nil {
		s.idle = time.AfterFunc(s.keepalive, func() { _ = s.send(event{Keepalive: &struct{}{}}) })
		if e.Start == nil {
			// A client that has left fails the next send too.
			_ = s.to.Send(&streamReply{Event: event{Start: &startEvent{}}})
		}
	}
	s.idle.Reset(s.keepalive)
	return s.to.Send(&streamReply{Event: e})
}

func (s *stream) hasStarted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.idle != nil
}

// output makes data events of one of a process's streams.
type output struct {
	stream   *stream
	isStderr bool
}

func (o output) Write(p []byte) (int, error) {
	var data dataEvent
	switch {
	case o.stream.process.isTerminal:
		data.PTY = p
	case o.isStderr:
		data.Stderr = p
	default:
		data.Stdout = p
	}
	return len(p), o.stream.send(event{Data: &data})
}

// follow sends the start event and the output from offset on, and returns when the job has ended.
// It calls started before the client learns the pid. The output comes from the job's files, so
// a slow client holds up nothing but this.
func (s *stream) follow(
	ctx context.Context, sandbox envd.Sandbox, offset int64, started func(pid int),
) (api.JobGetResult, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ctx = progress.With(ctx, func(event progress.Event) {
		if event.Step == api.StepVMHalted {
			stop(errPaused)
		}
	})
	streams := op.Streams{
		Stdout: output{stream: s},
		Stderr: output{stream: s, isStderr: true},
		Started: func(pid int) {
			started(pid)
			_ = s.send(event{Start: &startEvent{PID: pid}}) // A client that has left ends ctx.
		},
	}
	result, err := call(ctx, sandbox, streams, api.JobGet, api.JobGetArgs{Job: s.process.job, Offset: offset})
	switch {
	case err == nil:
		return result, nil
	case errors.Is(context.Cause(ctx), errPaused):
		return result, s.cut(errPaused)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return result, connect.NewError(connect.CodeDeadlineExceeded, ctx.Err())
	default:
		return result, err
	}
}

// cut ends the stream of a sandbox that has stopped running. The SDKs take only a broken
// connection for a sign of that, and then ask /health. Before the start event they take the
// code unavailable.
func (s *stream) cut(cause error) error {
	if s.hasStarted() {
		panic(http.ErrAbortHandler)
	}
	return connect.NewError(connect.CodeUnavailable, cause)
}
