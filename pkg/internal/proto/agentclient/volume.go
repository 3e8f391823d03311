package agentclient

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// MountVolume shows the disk of a volume in the guest.
func (c *Client) MountVolume(ctx context.Context, volume wire.MountVolume) error {
	_, err := ask(ctx, c, wire.CallMountVolume, volume)
	return err
}
