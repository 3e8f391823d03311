package images

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// ImportSource is a file or a folder on the host, or else a stream.
type ImportSource struct {
	// Path only names the stream, if there is one.
	Path   string
	Stream io.Reader
}

func (s ImportSource) unpack(ctx context.Context, choice oci.Selector, stage *store.Stage) (store.Frozen, error) {
	if s.Stream == nil {
		return unpackFile(ctx, s.Path, choice, stage)
	}
	archive, err := oci.OpenStream(ctx, s.Stream, s.Path, stage.Dir, choice)
	if err != nil {
		return store.Frozen{}, err
	}
	defer archive.Close()
	bundle, err := archive.Unpack(ctx, stage.Dir)
	return imageOf(bundle, s.Path, archive.Digest), err
}
