package oci

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// OpenStream is OpenArchive for a tar that can be read only once. It is kept in a file without
// a name in scratch, because an image's members are not read in their order.
func OpenStream(ctx context.Context, stream io.Reader, name, scratch string, choice Selector) (*Image, error) {
	spool, err := hostfs.CreateUnnamed(scratch)
	if err != nil {
		return nil, err
	}
	if err := spoolStream(ctx, spool, stream, name); err != nil {
		_ = spool.Close()
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	files, err := readTar(ctx, spool, name, scratch)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return files.choose(ctx, &Image{name: name}, choice)
}

func spoolStream(ctx context.Context, spool *os.File, stream io.Reader, name string) error {
	step := progress.Begin(ctx, "Reading "+name, 0)
	defer step.End()
	copied := make(chan error, 1)
	// Nothing can interrupt a read of the stream. If ctx ends first, the next write fails.
	go func() { copied <- copyTar(ctx, io.MultiWriter(spool, step), stream) }()
	select {
	case err := <-copied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// copyTar refuses what is no tar by its start, before that can fill the disk.
func copyTar(ctx context.Context, to io.Writer, stream io.Reader) error {
	const headSize = 64 << 10
	head, err := io.ReadAll(io.LimitReader(stream, headSize))
	if err != nil {
		return err
	}
	if len(head) == 0 {
		return errdefs.New(api.CodeInvalidArgument, "it is empty").
			WithHint("Check the command that was to write it.")
	}
	if !decompress.Compressed(head) {
		if _, err := startsLikeImage(ctx, bytes.NewReader(head)); err != nil {
			return err
		}
	}
	size, err := io.Copy(to, io.LimitReader(io.MultiReader(bytes.NewReader(head), stream), maxContentSize))
	if size == maxContentSize {
		return errdefs.New(api.CodeLimitExceeded, "it is larger than any image may be")
	}
	return err
}
