package guestnet

import (
	"context"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// lingerTimeout is how long the guest gets to take what was sent before a Close.
const lingerTimeout = 10 * time.Second

// call is an operation under way, whose streams carry the frames of one call to the agent.
type call struct {
	*wire.Conn
	// abort ends the operation at once, and drops what is on its way.
	abort context.CancelFunc
	// ended is closed when the operation has returned.
	ended chan struct{}
}

// begin starts an operation and reads the agent's reply. ctx bounds only that.
func begin[Args, Reply any](
	ctx context.Context, caller op.Caller, operation api.Operation[Args, struct{}], args Args, reply *Reply,
) (*call, error) {
	lifetime, abort := context.WithCancel(context.WithoutCancel(ctx))
	stdin, toGuest := io.Pipe()
	fromGuest, stdout := io.Pipe()
	context.AfterFunc(lifetime, func() {
		_ = stdin.Close()
		_ = stdout.Close()
	})
	c := &call{abort: abort, ended: make(chan struct{})}
	c.Conn = wire.NewConn(struct {
		io.Reader
		io.Writer
	}{fromGuest, toGuest})

	go func() {
		defer close(c.ended)
		defer abort()
		request := op.Request{
			Streams: &op.Streams{Stdin: stdin, Stdout: stdout, Stderr: io.Discard},
			// Connections come by the hundred, and leave no garbage.
			AlreadySwept: true,
		}
		err := panics.Catch(func() error {
			_, err := op.Invoke(lifetime, caller, request, operation, args)
			return err
		})
		_ = stdout.CloseWithError(err)
	}()

	stop := context.AfterFunc(ctx, abort)
	err := c.Receive(reply)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		abort()
		return nil, err
	}
	return c, nil
}

// hangUp asks the agent to end the call. Unlike abort, that waits in line behind the data.
func (c *call) hangUp() { _ = c.Fail(errdefs.New(api.CodeCancelled, "the host has hung up")) }

// limitLinger aborts the operation unless it ends within lingerTimeout.
func (c *call) limitLinger() {
	select {
	case <-c.ended:
	case <-time.After(lingerTimeout):
		c.abort()
	}
}

// discardRest reads until the agent has ended the call.
func (c *call) discardRest() {
	defer c.abort()
	for {
		if _, _, err := c.ReadFrame(); err != nil {
			return
		}
	}
}
