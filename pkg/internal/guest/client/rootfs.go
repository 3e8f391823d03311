package client

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/guest/wire"
)

// PackRoot hands consume a tar of the guest's root file system, without what is
// mounted on it. consume must check and bound what it reads.
func (c *Client) PackRoot(ctx context.Context, consume func(io.Reader) error) error {
	_, err := download(ctx, c, wire.CallPackRoot, wire.None{}, consume)
	return err
}
