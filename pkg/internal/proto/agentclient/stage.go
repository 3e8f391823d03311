package agentclient

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// MountStage has a builder mount its attached disks.
func (c *Client) MountStage(ctx context.Context, disks []wire.StageDisk) error {
	_, err := ask(ctx, c, wire.CallMountStage, wire.MountStage{Disks: disks})
	return err
}

// RunStep runs a command in a builder's stage. output gets all that it prints, which may be endless.
func (c *Client) RunStep(ctx context.Context, step wire.RunStep, output io.Writer) (wire.Exit, error) {
	return download(ctx, c, wire.CallRunStep, step, func(stream io.Reader) error {
		_, err := io.Copy(output, stream)
		return err
	})
}

// WhileStageFrozen calls use while the disk of a builder's stage is complete and does not change.
func (c *Client) WhileStageFrozen(ctx context.Context, use func() error) error {
	if _, err := ask(ctx, c, wire.CallFreezeStage, wire.FreezeStage{Frozen: true}); err != nil {
		return err
	}
	if err := use(); err != nil {
		return err // The builder is of no more use, so it need not be thawed.
	}
	_, err := ask(ctx, c, wire.CallFreezeStage, wire.FreezeStage{Frozen: false})
	return err
}

// ReleaseCaches has a builder unmount the disks of its cache mounts.
func (c *Client) ReleaseCaches(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallReleaseCaches, wire.None{})
	return err
}
