package relay

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// Client is an op.Caller on one connection. It never repeats a call.
type Client struct {
	session *yamux.Session
}

// NewClient takes over a connection whose other end runs Serve.
func NewClient(conn io.ReadWriteCloser) (*Client, error) {
	session, err := yamux.Client(conn, muxConfig())
	return &Client{session}, err
}

// Close cancels the calls under way. Those that became jobs go on.
func (c *Client) Close() error { return c.session.Close() }

// Closed reports whether the connection has ended.
func (c *Client) Closed() bool { return c.session.IsClosed() }

// KeepAlive pings until the connection ends, so that both ends can tell a quiet
// peer from a lost one.
func (c *Client) KeepAlive(interval time.Duration) {
	for {
		select {
		case <-c.session.CloseChan():
			return
		case <-time.After(interval):
			_, _ = c.session.Ping() // the connection's deadline judges the answer
		}
	}
}

// Call runs one call at the other end.
func (c *Client) Call(ctx context.Context, req op.Request) (op.Result, error) {
	stream, err := c.session.OpenStream()
	if err != nil {
		return op.Result{}, lost(err)
	}
	call, hangUp := context.WithCancel(ctx)
	defer hangUp()
	// This closes only our half. The callee cancels, and still sends its last word.
	context.AfterFunc(call, func() { _ = stream.Close() })

	out, streams := &sender{encoder: gob.NewEncoder(stream)}, cmp.Or(req.Streams, &op.Streams{})
	if err := send(out, request{req.Op, req.Args, req.Client, req.Host, req.Ticket, req.Streams != nil, streams.Stdin != nil, streams.Stdout != nil, streams.Size}); err != nil {
		return op.Result{}, lost(err)
	}
	if streams.Events != nil {
		go sendEvents(call, out, streams.Events)
	}
	var writeErr error
	for in := gob.NewDecoder(stream); ; {
		var frame toCaller
		switch err := in.Decode(&frame); {
		case err != nil:
			return op.Result{}, lost(err)
		case writeErr != nil && (frame.Error != nil || frame.Result != nil):
			return op.Result{}, writeErr
		case frame.Error != nil:
			return op.Result{}, frame.Error
		case frame.Result != nil:
			return *frame.Result, nil
		case frame.Progress != nil:
			progress.Report(ctx, *frame.Progress)
		case frame.Begins && streams.Begins != nil:
			streams.Begins()
		case frame.Message != nil:
			hear(ctx, frame.Message)
		case frame.WantInput && streams.Stdin != nil:
			go sendInput(out, streams.Stdin)
		case writeErr == nil && streams.Stdout != nil:
			if writeErr = deliver(frame, streams); writeErr != nil {
				hangUp()
			}
		}
	}
}

func deliver(frame toCaller, streams *op.Streams) (err error) {
	if frame.Stdout != nil {
		_, err = streams.Stdout.Write(frame.Stdout)
	} else if frame.Stderr != nil {
		_, err = streams.Stderr.Write(frame.Stderr)
	}
	return err
}

func sendInput(out *sender, stdin io.Reader) {
	buffer := make([]byte, inputChunk)
	n, err := io.ReadAtLeast(stdin, buffer, 1)
	frame := toCallee{Input: buffer[:n], InputEnd: err != nil}
	if err != nil && !errors.Is(err, io.EOF) {
		frame.InputError = errdefs.From(err)
	}
	_ = send(out, frame) // a failure shows in the reply
}

func sendEvents(ctx context.Context, out *sender, events <-chan op.Event) {
	for {
		select {
		case <-ctx.Done():
			return
		case event, ok := <-events:
			if !ok || send(out, toCallee{Event: &event}) != nil {
				return
			}
		}
	}
}

func lost(err error) error {
	e := errdefs.New(api.CodeUnavailable, "the process that ran the call has gone: %w", err).
		WithHint("The call may have had its effect. Look before you repeat it.")
	e.Retryable = false
	return e
}
