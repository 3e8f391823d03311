package agentclient

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// FillWorkspace sends the entries that put writes.
func (c *Client) FillWorkspace(
	ctx context.Context, request wire.FillWorkspace, put func(*manifest.Encoder) error,
) (wire.WorkspaceFilled, error) {
	return upload(ctx, c, wire.CallFillWorkspace, request, encodeWith(put))
}

// EditWorkspace sends the pairs of entries that put writes.
func (c *Client) EditWorkspace(
	ctx context.Context, request wire.EditWorkspace, put func(*manifest.Encoder) error,
) error {
	_, err := upload(ctx, c, wire.CallEditWorkspace, request, encodeWith(put))
	return err
}

func encodeWith(put func(*manifest.Encoder) error) func(io.Writer) error {
	return func(w io.Writer) error {
		encoder := manifest.NewEncoder(w)
		if err := put(encoder); err != nil {
			return err
		}
		return encoder.Close()
	}
}

// ScanWorkspace calls visit with each of the guest's files, in order.
func (c *Client) ScanWorkspace(
	ctx context.Context, request wire.ScanWorkspace, visit func(manifest.Entry) error,
) error {
	_, err := download(ctx, c, wire.CallScanWorkspace, request, func(r io.Reader) error {
		decoder := manifest.NewDecoder(r)
		for {
			entry, err := decoder.NextInOrder()
			if errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			if err := visit(entry); err != nil {
				return err
			}
		}
	})
	return err
}

// ReadWorkspace calls use once for each of the paths, in their order. use reads all of the content.
func (c *Client) ReadWorkspace(
	ctx context.Context, dir string, paths []string, use func(manifest.Entry, io.Reader) error,
) error {
	// This many of the longest paths fit in one request.
	const batchSize = 1000
	for batch := range slices.Chunk(paths, batchSize) {
		request := wire.ReadWorkspace{Dir: dir, Paths: batch}
		_, err := download(ctx, c, wire.CallReadWorkspace, request, func(r io.Reader) error {
			return readEach(manifest.NewDecoder(r), batch, use)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func readEach(decoder *manifest.Decoder, paths []string, use func(manifest.Entry, io.Reader) error) error {
	for _, path := range paths {
		entry, err := decoder.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if entry.Path != path {
			return errdefs.New(api.CodeCorrupt, "the guest did not send %.300q when it was asked for", path)
		}
		if err := use(entry, decoder.Content(entry)); err != nil {
			return err
		}
	}
	return nil
}
