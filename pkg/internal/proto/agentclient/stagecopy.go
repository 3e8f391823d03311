package agentclient

import (
	"context"
	"crypto/sha256"
	"io"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// UploadToStage sends the stream of wire.CallStageUpload that produce writes.
func (c *Client) UploadToStage(ctx context.Context, target wire.StageTarget, produce func(io.Writer) error) error {
	_, err := upload(ctx, c, wire.CallStageUpload, target, produce)
	return err
}

// CopyToStage copies files from one stage to another, within the guest.
func (c *Client) CopyToStage(ctx context.Context, request wire.StageCopy) error {
	_, err := ask(ctx, c, wire.CallStageCopy, request)
	return err
}

// DigestInStage returns a sum that changes whenever a copy of the sources would, except in its times.
func (c *Client) DigestInStage(ctx context.Context, sources wire.StageSources) ([]byte, error) {
	reply, err := ask(ctx, c, wire.CallStageDigest, sources)
	if err != nil {
		return nil, err
	}
	if len(reply.Sum) != sha256.Size {
		return nil, outOfBounds()
	}
	return reply.Sum, nil
}

// MkdirInStage makes a folder in a stage, and those above it.
func (c *Client) MkdirInStage(ctx context.Context, request wire.StageMkdir) error {
	_, err := ask(ctx, c, wire.CallStageMkdir, request)
	return err
}
