package agentclient

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// CopiesOnlyPlainTar reports whether the agent, from an older saved memory, copies only plain tars.
// wire.CallCheckCopies says what else such an agent lacks.
func (c *Client) CopiesOnlyPlainTar(ctx context.Context) (bool, error) {
	_, err := ask(ctx, c, wire.CallCheckCopies, wire.None{})
	if errdefs.Is(err, api.CodeUnsupported) {
		return true, nil
	}
	return false, err
}

// CopyIn copies a host file or tree into the guest, and returns where it landed.
func (c *Client) CopyIn(
	ctx context.Context, source archive.Source, target wire.Unpack,
) (string, archive.Report, error) {
	step := progress.Begin(ctx, "Copying "+source.Path, 0)
	defer step.End()
	return c.Unpack(ctx, wire.CallUnpack, target, func(w io.Writer) (archive.Report, error) {
		return archive.Pack(io.MultiWriter(w, step), source)
	})
}

// Unpack sends the guest the stream that pack writes, and returns where it landed.
func (c *Client) Unpack(
	ctx context.Context, call wire.Call[wire.Unpack, wire.Unpacked], target wire.Unpack,
	pack func(io.Writer) (archive.Report, error),
) (string, archive.Report, error) {
	var sent archive.Report
	unpacked, err := upload(ctx, c, call, target, func(w io.Writer) (err error) {
		sent, err = pack(w)
		return err
	})
	sent.AddSkipped(unpacked.Report)
	return wire.Printable(unpacked.Path), sent, err
}

// Pack hands consume the stream of a guest's file or tree. consume must check and bound what it
// reads, and the report is as the guest gave it.
func (c *Client) Pack(ctx context.Context, source wire.Pack, consume func(io.Reader) error) (archive.Report, error) {
	return download(ctx, c, wire.CallPack, source, consume)
}

// CopyOut copies a guest's file or tree to a private target on the host.
func (c *Client) CopyOut(
	ctx context.Context, source wire.Pack, target archive.Target,
) (archive.Staged, archive.Report, error) {
	step := progress.Begin(ctx, "Copying "+source.Path, 0)
	defer step.End()
	var staged archive.Staged
	var received archive.Report
	packed, err := c.Pack(ctx, source, func(r io.Reader) (err error) {
		staged, received, err = archive.Stage(io.TeeReader(r, step), target)
		return err
	})
	received.AddSkipped(packed)
	return staged, received, err
}
