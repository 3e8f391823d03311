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

// SyncVolumes fails with api.CodeNoSpace if a volume lacks some of what the guest wrote to it.
func (c *Client) SyncVolumes(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallSyncVolumes, wire.None{})
	return err
}
