package agentclient

import (
	"bytes"
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Frames is the stream of a call that the agent has agreed to, for a caller that passes it on
// unread. It begins with the reply. It ends with its context, or when it is closed.
type Frames io.ReadWriteCloser

// DialFrames is Dial, for a connection that is passed on.
func (c *Client) DialFrames(ctx context.Context, port int) (Frames, error) {
	return openFrames(ctx, c, wire.CallDial, wire.Dial{Port: port})
}

func openFrames[Request, Reply any](
	ctx context.Context, c *Client, call wire.Call[Request, Reply], request Request,
) (Frames, error) {
	stream, err := begin(ctx, c, call, request)
	if err != nil {
		return nil, err
	}
	var reply Reply
	if err := stream.Receive(&reply); err != nil {
		_ = stream.Close()
		return nil, causeOr(ctx, err)
	}
	var first bytes.Buffer
	_ = wire.NewConn(&first).Send(&reply) // A buffer takes every write.
	return struct {
		io.Reader
		io.Writer
		io.Closer
	}{io.MultiReader(&first, stream.raw), stream.raw, stream}, nil
}
