// Package agentclient is the host's side of the guest protocol. A Link turns a
// machine's line into sessions, and a Client makes calls on a session's streams,
// possibly from another process. It trusts nothing that the guest sends.
package agentclient

import (
	"bufio"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// streamBufferSize is the size of the frames in which an upload travels.
const streamBufferSize = 128 << 10

// Client makes calls to one guest's agent. It is safe for concurrent use.
type Client struct {
	open func(context.Context) (io.ReadWriteCloser, error)
}

// New returns a client that takes a stream from open for each call. Closing a
// stream must interrupt its reads and writes; nothing more is asked of it.
func New(open func(context.Context) (io.ReadWriteCloser, error)) *Client {
	return &Client{open: open}
}

// exchange is a call in progress.
type exchange struct {
	*wire.Conn
	// raw carries the frames.
	raw io.ReadWriter
	// hangUp closes the stream, which cancels the call in the guest.
	hangUp func() error
	// detach lets the call outlive the context that began it.
	detach func() bool
}

// Close ends the call.
func (stream *exchange) Close() error {
	stream.detach()
	return stream.hangUp()
}

// begin opens a call that lasts until it is closed or ctx ends.
func begin[Request, Reply any](
	ctx context.Context, c *Client, call wire.Call[Request, Reply], request Request,
) (*exchange, error) {
	raw, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	stream := &exchange{Conn: wire.NewConn(raw), raw: raw, hangUp: sync.OnceValue(raw.Close)}
	stream.detach = context.AfterFunc(ctx, func() { _ = stream.hangUp() })
	// The multiplexer does not give up a write to a line that is full, even on Close.
	sent := make(chan error, 1)
	go func() { sent <- call.Begin(stream.Conn, request) }()
	select {
	case err = <-sent:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		_ = stream.Close()
		return nil, causeOr(ctx, err)
	}
	return stream, nil
}

// causeOr returns the reason why ctx ended, if it has, in place of an error. The end of ctx
// closes the stream, so err would only say that the stream broke.
func causeOr(ctx context.Context, err error) error {
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// ask makes a call that is only a request and a reply.
func ask[Request, Reply any](
	ctx context.Context, c *Client, call wire.Call[Request, Reply], request Request,
) (reply Reply, err error) {
	stream, err := begin(ctx, c, call, request)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	err = stream.Receive(&reply)
	return reply, causeOr(ctx, err)
}

// Conn is the two byte streams of a call.
type Conn interface {
	io.ReadWriteCloser
	// CloseWrite ends what the guest reads, while its answer can still come.
	CloseWrite() error
}

// connect makes a call whose byte streams follow its reply, and outlive ctx.
func connect[Request any](
	ctx context.Context, c *Client, call wire.Call[Request, wire.None], request Request,
) (Conn, error) {
	stream, err := connectExchange(ctx, c, call, request)
	if err != nil {
		return nil, err
	}
	return stream, nil
}

func connectExchange[Request any](
	ctx context.Context, c *Client, call wire.Call[Request, wire.None], request Request,
) (*exchange, error) {
	stream, err := begin(ctx, c, call, request)
	if err != nil {
		return nil, err
	}
	if err := stream.Receive(&wire.None{}); err != nil {
		_ = stream.Close()
		return nil, causeOr(ctx, err)
	}
	stream.detach()
	return stream, nil
}

// download makes a call whose reply follows a byte stream from the guest. The
// stream may be endless, so consume bounds what it takes.
func download[Request, Reply any](
	ctx context.Context, c *Client, call wire.Call[Request, Reply], request Request,
	consume func(io.Reader) error,
) (reply Reply, err error) {
	stream, err := begin(ctx, c, call, request)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	if err := consume(stream); err != nil {
		return reply, causeOr(ctx, err)
	}
	// A format that knows its own end may leave padding unread.
	if _, err := io.Copy(io.Discard, io.LimitReader(stream, streamBufferSize)); err != nil {
		return reply, causeOr(ctx, err)
	}
	err = stream.Receive(&reply)
	return reply, causeOr(ctx, err)
}

// upload makes a call whose reply follows a byte stream to the guest. When
// produce fails, the guest sees a broken stream and never a complete one.
func upload[Request, Reply any](
	ctx context.Context, c *Client, call wire.Call[Request, Reply], request Request,
	produce func(io.Writer) error,
) (reply Reply, err error) {
	stream, err := begin(ctx, c, call, request)
	if err != nil {
		return reply, err
	}
	// The guest may refuse early. Hanging up then stops produce.
	answered := make(chan error, 1)
	go func() {
		answered <- panics.Catch(func() error { return stream.Receive(&reply) })
		_ = stream.Close()
	}()
	sendErr := sendAll(stream.Conn, produce)
	if sendErr != nil {
		_ = stream.Close()
	}
	err = <-answered
	// The guest's own refusal says most. A broken stream only follows from sendErr.
	if sendErr != nil && errors.Is(err, wire.ErrBroken) {
		err = sendErr
	}
	return reply, causeOr(ctx, err)
}

func sendAll(conn *wire.Conn, produce func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(conn, streamBufferSize)
	if err := produce(buffered); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return conn.CloseWrite()
}
