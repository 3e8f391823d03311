package client

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Mount shows a folder in the guest, and returns the stream on which the guest
// asks for its files. The stream outlives ctx.
func (c *Client) Mount(ctx context.Context, mount vm.Mount) (io.ReadWriteCloser, error) {
	x, err := begin(ctx, c, wire.CallMount, mount)
	if err != nil {
		return nil, err
	}
	if err := x.Receive(&wire.None{}); err != nil {
		_ = x.Close()
		return nil, blame(ctx, err)
	}
	x.detach()
	return x, nil
}
