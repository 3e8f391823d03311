package hostfs

import (
	"fmt"
	"os"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// A clone is a file of its own, and stat counts the blocks that it shares as if they
// were all its own. On a Mac, the disks of VMs, snapshots and templates are clones.

// cloneInfo is what a file system tells about shared blocks.
type cloneInfo interface {
	// privateSize returns the bytes of a file that no clone and no snapshot of the volume has.
	privateSize(path string) (int64, error)
	// locate returns where on the device a part of a file begins, and how much of it lies
	// there in one piece. The offset is negative for data that has no place yet.
	locate(file *os.File, part Extent) (Extent, error)
}

// clones is a variable so that tests can put a model of APFS in its place.
var clones cloneInfo = hostClones{}

// smallFile is the size below which a file is counted in full, to save the system calls.
const smallFile = 1 << 20

// privateBytes returns what deleting a file's last link would free.
func privateBytes(path string, stat *syscall.Stat_t) int64 {
	allocated := allocatedBytes(stat)
	if allocated < smallFile {
		return allocated
	}
	private, err := clones.privateSize(path)
	if err != nil {
		return allocated
	}
	return min(private, allocated)
}

// deviceRanges returns where on its device a file's data is.
func deviceRanges(path string) (byterange.Set, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var ranges []byterange.Range
	for rest, err := range Extents(file) {
		if err != nil {
			return nil, err
		}
		for rest.Length > 0 {
			piece, err := clones.locate(file, rest)
			if err != nil {
				return nil, err
			}
			if piece.Length <= 0 {
				return nil, fmt.Errorf("%s has no blocks at offset %d", path, rest.Offset)
			}
			length := min(piece.Length, rest.Length)
			if piece.Offset >= 0 {
				ranges = append(ranges, byterange.At(piece.Offset, length))
			}
			rest = Extent{Offset: rest.Offset + length, Length: rest.Length - length}
		}
	}
	return byterange.Union(ranges), nil
}
