package diskmap

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

var (
	le = binary.LittleEndian
	be = binary.BigEndian
)

// castagnoli is made on first use, so that a guest's boot does not pay for it.
var castagnoli = sync.OnceValue(func() *crc32.Table { return crc32.MakeTable(crc32.Castagnoli) })

const (
	// MaxRanges bounds the separate ranges of one disk. Each file needs about one.
	MaxRanges = 16 << 20
	// maxTreeDepth is more than any of the file systems allows.
	maxTreeDepth = 10
)

// scanner reads one volume and collects the ranges to keep. It remembers the first error.
// After that, reads return zeros and writes do nothing, so a parser checks failed only
// where it loops.
type scanner struct {
	volume Volume
	size   int64
	kept   []byterange.Range
	err    error
	// budget is how many more bytes may be read. It ends a walk of structures that loop.
	budget int64
}

func newScanner(v Volume) *scanner {
	return &scanner{volume: v, size: v.Size(), budget: 4*v.Size() + 1<<20}
}

func (s *scanner) fail(format string, args ...any) {
	if s.err == nil {
		s.err = fmt.Errorf(format, args...)
	}
}

func (s *scanner) failed() bool { return s.err != nil }

// check fails the scan unless a structure is valid, and reports whether it may go on.
func (s *scanner) check(valid bool, structure string) bool {
	if !valid {
		s.fail("its %s is damaged", structure)
	}
	return !s.failed()
}

func (s *scanner) contains(offset, length int64) bool {
	return offset >= 0 && length >= 0 && length <= s.size && offset <= s.size-length
}

func (s *scanner) checkBounds(offset, length int64) bool {
	if !s.contains(offset, length) {
		s.fail("its file system points outside it")
	}
	return !s.failed()
}

// read returns length bytes even after a failure, so the caller must bound length.
func (s *scanner) read(offset, length int64) []byte {
	data := make([]byte, length)
	s.budget -= length
	if s.check(s.budget >= 0, "file system") && s.checkBounds(offset, length) {
		s.transfer(s.volume.disk.ReadAt, offset, data)
	}
	return data
}

// writeIfChanged stores edited in the place of old.
func (s *scanner) writeIfChanged(offset int64, old, edited []byte) {
	if !bytes.Equal(old, edited) && s.checkBounds(offset, int64(len(edited))) {
		s.transfer(s.volume.disk.WriteAt, offset, edited)
	}
}

// transfer reads or writes a range of the volume, which may lie in several pieces of the disk.
func (s *scanner) transfer(do func([]byte, int64) (int, error), offset int64, data []byte) {
	for _, part := range s.volume.onDisk(byterange.At(offset, int64(len(data)))) {
		if _, err := do(data[:part.Len()], part.Start); err != nil {
			s.fail("it cannot be read or written: %w", err)
			return
		}
		data = data[part.Len():]
	}
}

// has reports whether the volume has these bytes at an offset, which may lie outside it.
func (s *scanner) has(offset int64, magic string) bool {
	length := int64(len(magic))
	return s.contains(offset, length) && string(s.read(offset, length)) == magic
}

// keep marks a range of the volume as in use.
func (s *scanner) keep(offset, length int64) {
	if !s.checkBounds(offset, length) || length == 0 {
		return
	}
	last := len(s.kept) - 1
	switch {
	case last >= 0 && s.kept[last].End == offset:
		s.kept[last].End += length
	case len(s.kept) == MaxRanges:
		s.fail("its files lie in more than %d pieces", MaxRanges)
	default:
		s.kept = append(s.kept, byterange.At(offset, length))
	}
}

// result returns what was kept, as ranges of the disk.
func (s *scanner) result() (byterange.Set, error) {
	if s.failed() {
		return nil, s.err
	}
	var parts []byterange.Range
	for _, r := range byterange.Union(s.kept) {
		parts = append(parts, s.volume.onDisk(r)...)
	}
	return byterange.Union(parts), nil
}

// extent is a run of a file's bytes.
type extent struct {
	// inFile and inVolume are the offsets at which it begins.
	inFile, inVolume int64
	length           int64
}

// keepContent keeps a regular file up to its size, and of a swap file only the header.
func (s *scanner) keepContent(extents []extent, size int64) {
	if len(extents) > 0 && extents[0].inFile == 0 && size >= MinSwapSize {
		first := extents[0]
		if page := s.swapPageSize(first.inVolume); page > 0 && page <= first.length {
			s.keepSwapHeader(first.inVolume)
			return
		}
	}
	for _, e := range extents {
		s.keep(e.inVolume, max(min(e.length, size-e.inFile), 0))
	}
}

func isPowerOfTwo(n, lowest, highest int64) bool {
	return n >= lowest && n <= highest && n&(n-1) == 0
}

func divideUp(n, by int64) int64 { return (n + by - 1) / by }

// The types in an inode's mode.
const (
	modeType    = 0xF000
	modeDir     = 0x4000
	modeRegular = 0x8000
	modeSymlink = 0xA000
)
