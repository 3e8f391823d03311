package hostfs

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// CopyContent gives the empty file out the content of in, with its holes. It goes from
// file to file, so that the kernel copies or shares the blocks.
func CopyContent(ctx context.Context, out, in *os.File) error {
	const pieceSize = 64 << 20
	for extent, err := range Extents(in) {
		if err != nil {
			return err
		}
		if _, err := in.Seek(extent.Offset, io.SeekStart); err != nil {
			return err
		}
		if _, err := out.Seek(extent.Offset, io.SeekStart); err != nil {
			return err
		}
		for left := extent.Length; left > 0; left -= pieceSize {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if _, err := io.Copy(out, io.LimitReader(in, min(left, pieceSize))); err != nil {
				return err
			}
		}
	}
	info, err := in.Stat()
	if err != nil {
		return err
	}
	return out.Truncate(info.Size())
}

// holeSize is the least run of zeros that is worth a hole.
const holeSize = 64 << 10

var zeros [holeSize]byte

// WriteSparse writes data to a part of file that is still a hole, and leaves its
// runs of zeros as holes.
func WriteSparse(file *os.File, data []byte, offset int64) error {
	for piece := range slices.Chunk(data, holeSize) {
		if !bytes.Equal(piece, zeros[:len(piece)]) {
			if _, err := file.WriteAt(piece, offset); err != nil {
				return err
			}
		}
		offset += int64(len(piece))
	}
	return nil
}

// SameContent reports whether two files hold the same bytes. It reads no hole that both
// have. What cannot be read counts as different.
func SameContent(a, b *os.File) bool {
	infoA, errA := a.Stat()
	infoB, errB := b.Stat()
	if errA != nil || errB != nil || infoA.Size() != infoB.Size() {
		return false
	}
	pieceSize := max(min(infoA.Size(), 256<<10), 1)
	pieceA, pieceB := make([]byte, pieceSize), make([]byte, pieceSize)
	same := func(extent Extent) bool {
		end := extent.Offset + extent.Length
		for offset := extent.Offset; offset < end; offset += pieceSize {
			n := min(end-offset, pieceSize)
			_, errA := a.ReadAt(pieceA[:n], offset)
			_, errB := b.ReadAt(pieceB[:n], offset)
			if errA != nil || errB != nil || !bytes.Equal(pieceA[:n], pieceB[:n]) {
				return false
			}
		}
		return true
	}

	if Allocated(infoA) >= infoA.Size() {
		return same(Extent{Offset: 0, Length: infoA.Size()})
	}
	for _, file := range []*os.File{a, b} {
		for extent, err := range Extents(file) {
			if err != nil || !same(extent) {
				return false
			}
		}
	}
	return true
}

// Allocated returns the bytes that a file takes on its disk.
func Allocated(info fs.FileInfo) int64 { return allocatedBytes(info.Sys().(*syscall.Stat_t)) }

func allocatedBytes(stat *syscall.Stat_t) int64 { return stat.Blocks * 512 }
