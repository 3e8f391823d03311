package agentclient

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Watch hands report the changes in a folder, until ctx ends or something fails. Each byte of
// syncs, which may be nil, asks for a report that is Synced. The caller ends a read of syncs that
// is left waiting.
func (c *Client) Watch(
	ctx context.Context, request wire.Watch, syncs io.Reader, report func(wire.Changes) error,
) error {
	stream, err := begin(ctx, c, wire.CallWatch, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	if syncs != nil {
		go func() {
			defer panics.Log()
			passSyncs(stream, syncs)
		}()
	}
	for {
		var changes wire.Changes
		if err := stream.Receive(&changes); err != nil {
			return causeOr(ctx, err)
		}
		if !areBounded(changes.Changes) {
			return outOfBounds()
		}
		if err := report(changes); err != nil {
			return err
		}
	}
}

// passSyncs reports no error, since the reading side meets a broken stream too.
func passSyncs(stream *exchange, syncs io.Reader) {
	var one [1]byte
	for {
		if _, err := io.ReadFull(syncs, one[:]); err != nil {
			return
		}
		if err := stream.Send(&wire.None{}); err != nil {
			return
		}
	}
}

func areBounded(changes []wire.Change) bool {
	for _, change := range changes {
		if change.Kind > wire.AttributesChanged || len(change.Path) > wire.MaxCost {
			return false
		}
		if change.File != nil && !isBounded(*change.File) {
			return false
		}
	}
	return len(changes) <= wire.MaxChanges
}
