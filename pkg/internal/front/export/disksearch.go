package export

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/sanitize"
	"github.com/mirage/mirage/pkg/internal/state/disk"
)

// The host only searches a disk's bytes. It never reads them as a file system.

// diskSearch reads some ranges of a disk, and stops when its context ends.
type diskSearch struct {
	ctx    context.Context
	reader *disk.Reader
	// ranges are those that were asked for, less the disk's holes.
	ranges byterange.Set
}

func openSearch(ctx context.Context, path string, ranges byterange.Set) (diskSearch, error) {
	reader, err := disk.Open(path)
	if err != nil {
		return diskSearch{}, err
	}
	data, err := reader.Data()
	if err != nil {
		_ = reader.Close()
		return diskSearch{}, err
	}
	return diskSearch{ctx: ctx, reader: reader, ranges: data.Intersect(ranges)}, nil
}

func (s diskSearch) ReadAt(p []byte, offset int64) (int, error) {
	if s.ctx.Err() != nil {
		return 0, context.Cause(s.ctx)
	}
	return s.reader.ReadAt(p, offset)
}

// findAuthority searches the ranges for certificates of the authority that Mirage has guests trust.
func findAuthority(ctx context.Context, path string, ranges byterange.Set) (sanitize.AuthorityMatches, error) {
	step := progress.Begin(ctx, "Searching the disk for Mirage's certificate authority", 0)
	defer step.End()
	search, err := openSearch(ctx, path, ranges)
	if err != nil {
		return sanitize.AuthorityMatches{}, err
	}
	defer search.reader.Close()
	return sanitize.FindAuthority(search, search.ranges)
}

// isBlank reports whether the ranges hold only zeros.
func isBlank(ctx context.Context, path string, ranges byterange.Set) (bool, error) {
	search, err := openSearch(ctx, path, ranges)
	if err != nil {
		return false, err
	}
	defer search.reader.Close()
	buffer := make([]byte, 1<<20)
	for _, r := range search.ranges {
		for at := r.Start; at < r.End; at += int64(len(buffer)) {
			piece := buffer[:min(int64(len(buffer)), r.End-at)]
			if n, err := search.ReadAt(piece, at); n < len(piece) {
				return false, err
			}
			if slices.ContainsFunc(piece, func(b byte) bool { return b != 0 }) {
				return false, nil
			}
		}
	}
	return true, nil
}
