package diskimage

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

const chunkSize = 1 << 20

// sparseFile writes to a new file, leaving holes for zeros, until ctx ends.
type sparseFile struct {
	ctx  context.Context
	file *os.File
}

func (s sparseFile) WriteAt(data []byte, offset int64) (int, error) {
	if s.ctx.Err() != nil {
		return 0, context.Cause(s.ctx)
	}
	if err := hostfs.WriteSparse(s.file, data, offset); err != nil {
		return 0, err
	}
	return len(data), nil
}

// copy reads only the parts of the source that are not holes.
func (s source) copy(ctx context.Context, out *os.File) error {
	if err := s.checkSize(s.size); err != nil {
		return err
	}
	step := progress.Begin(ctx, "Copying "+s.label, s.size)
	defer step.End()
	buffer := make([]byte, chunkSize)
	var end int64
	for extent, err := range hostfs.Extents(s.File) {
		if err != nil {
			return err
		}
		step.Add(extent.Offset - end) // Holes count as progress too.
		end = extent.Offset + extent.Length
		data := io.TeeReader(io.NewSectionReader(s, extent.Offset, extent.Length), step)
		destination := io.NewOffsetWriter(sparseFile{ctx, out}, extent.Offset)
		if _, err := io.CopyBuffer(destination, data, buffer); err != nil {
			return err
		}
	}
	step.Add(s.size - end)
	return out.Truncate(s.size)
}

// writeStream fills whole chunks, so that holes stay aligned with the host's blocks.
func (s source) writeStream(ctx context.Context, out *os.File, content io.Reader) error {
	var chunk bytes.Buffer
	var size int64
	for {
		chunk.Reset()
		n, readErr := io.CopyN(&chunk, content, chunkSize)
		if err := s.checkSize(size + n); err != nil {
			return err
		}
		if _, err := (sparseFile{ctx, out}).WriteAt(chunk.Bytes(), size); err != nil {
			return err
		}
		size += n
		if errors.Is(readErr, io.EOF) {
			return out.Truncate(size)
		}
		if readErr != nil {
			return errDamaged(readErr)
		}
	}
}

func errDamaged(cause error) error {
	return errdefs.New(api.CodeCorrupt, "the disk is damaged or incomplete: %w", cause).
		WithHint("Download it again, and compare its checksum with the publisher's.")
}
