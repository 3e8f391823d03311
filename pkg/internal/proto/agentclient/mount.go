package agentclient

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Mount shows a folder in the guest, and returns the stream on which the guest
// asks for its files. The stream outlives ctx.
func (c *Client) Mount(
	ctx context.Context, mount vm.Mount, outcomes []remotefs.Outcome,
) (io.ReadWriteCloser, error) {
	request := wire.Mount{
		Host:     mount.Host,
		Guest:    mount.Guest,
		ReadOnly: mount.ReadOnly,
		Hide:     mount.Hide,
		Outcomes: outcomes,
		IsFile:   mount.IsFile,
	}
	return connect(ctx, c, wire.CallMount, request)
}

// MountLocalDir has a path in a mount show the guest's own disk.
func (c *Client) MountLocalDir(ctx context.Context, guest string) error {
	_, err := ask(ctx, c, wire.CallMountLocalDir, wire.LocalDir{Guest: guest})
	return err
}

// ArrangeMounts finishes a change of the mounts that lie in those which are served.
func (c *Client) ArrangeMounts(ctx context.Context, served []string) error {
	_, err := ask(ctx, c, wire.CallArrangeMounts, wire.ArrangeMounts{Served: served})
	return err
}

// HoldMounts has the mounts at dirs secure their open files, and then wait until
// the result is closed or the session ends. The hold outlives ctx.
func (c *Client) HoldMounts(ctx context.Context, dirs []string) (io.Closer, error) {
	return connect(ctx, c, wire.CallHoldMounts, wire.HoldMounts{Dirs: dirs})
}
