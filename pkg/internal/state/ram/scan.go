package ram

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Source is the RAM of a live guest. Its methods are called from several goroutines at once.
type Source interface {
	// Written sets to true each element of pages whose page may have been written since the hypervisor
	// started. The first element stands for the page at offset.
	Written(offset int64, pages []bool) error
	// Read fills data from the RAM at offset.
	Read(offset int64, data []byte) error
}

const (
	// chunkPages is how much a goroutine reads at a time. It fits a processor's cache.
	chunkPages = 128
	// maxScanners is about as many as one machine's memory bus can feed.
	maxScanners = 8
)

// pageVisitor is given the pages that one goroutine of a scan reads.
type pageVisitor interface {
	// visit may use data only until it returns.
	visit(page int, data []byte) error
	// finish is called after the last page, also if the scan has failed.
	finish() error
}

// scan is one pass over a guest's RAM.
type scan struct {
	source Source
	// wanted marks the pages to read.
	wanted []bool
	// addWritten also reads the pages that the source reports as written, and marks them.
	addWritten bool
	// skipped is how many chunks are passed over after each one that is read.
	skipped int
	// chunksTaken shares the work out.
	chunksTaken atomic.Int64
}

// run reads on all processors, each with a visitor of its own.
func (s *scan) run(ctx context.Context, newVisitor func() pageVisitor) error {
	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxScanners) {
		visitor := newVisitor()
		group.Go(func() error {
			readErr := s.readChunks(ctx, visitor)
			return errors.Join(readErr, visitor.finish())
		})
	}
	return group.Wait()
}

func (s *scan) readChunks(ctx context.Context, visitor pageVisitor) error {
	buffer := make([]byte, chunkPages*PageSize)
	for ctx.Err() == nil {
		first := int(s.chunksTaken.Add(1)-1) * (1 + s.skipped) * chunkPages
		if first >= len(s.wanted) {
			return nil
		}
		if err := s.readChunk(first, buffer, visitor); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// readChunk reads each run of neighbouring pages with one call.
func (s *scan) readChunk(first int, buffer []byte, visitor pageVisitor) error {
	wanted := s.wanted[first:min(first+chunkPages, len(s.wanted))]
	if s.addWritten {
		if err := s.source.Written(int64(first)*PageSize, wanted); err != nil {
			return err
		}
	}
	for start := 0; start < len(wanted); {
		length := slices.Index(wanted[start:], false)
		if length < 0 {
			length = len(wanted) - start
		}
		if length == 0 {
			start++
			continue
		}
		run := buffer[:length*PageSize]
		if err := s.source.Read(int64(first+start)*PageSize, run); err != nil {
			return err
		}
		for page := range slices.Chunk(run, PageSize) {
			if err := visitor.visit(first+start, page); err != nil {
				return err
			}
			start++
		}
	}
	return nil
}
