package ram

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Verifier checks every byte of saved memories. It reads a file that several of them share only
// once. The zero value is ready.
type Verifier struct {
	// Bytes is how much it has checked so far.
	Bytes int64
	// Progress, if it is set, gets all the content that is read.
	Progress io.Writer

	results map[fileID]error
}

// fileID is the same for all links to a file. It has the name, since a new file can get the
// inode of one that is deleted during a long check.
type fileID struct {
	name          string
	device, inode uint64
}

// HasChecksums reports whether all of a memory can be verified. The first release summed only the
// start of the state.
func HasChecksums(memory *vm.Memory) bool { return memory.RAM == "" && !hasFirstReleaseSum(memory) }

// Verify checks the memory whose files are in dir. The error for a bad file wraps ErrDamaged.
func (v *Verifier) Verify(ctx context.Context, dir string, memory *vm.Memory) error {
	progress := cmp.Or(v.Progress, io.Discard)
	err := v.once(dir, memory.State, memory.StateSize, func(*os.File) error {
		return checkState(ctx, dir, memory, true, progress)
	})
	if err != nil {
		return err
	}
	if err := checkUnsummedImage(dir, memory); err != nil {
		return err
	}
	for i, file := range memory.Pages.Stack() {
		checker := checkerOf(dir, memory, i, progress)
		// A bundle can have lost its own link to an index that others still have.
		err := v.once(dir, file.Index, int64(len(indexHeader)+file.Count*entrySize), func(*os.File) error {
			return checker.readIndex(func(entry) error { return nil })
		})
		if err != nil {
			return err
		}
		err = v.once(dir, file.Data, file.Size, func(data *os.File) error { return checker.checkWhole(ctx, data) })
		if err != nil {
			return err
		}
	}
	return nil
}

// once runs check on a file, unless it has done so before.
func (v *Verifier) once(dir, name string, size int64, check func(*os.File) error) error {
	file, info, err := openSized(dir, name, size)
	if err != nil {
		return err
	}
	defer file.Close()
	stat := info.Sys().(*syscall.Stat_t)
	id := fileID{name: name, device: uint64(stat.Dev), inode: stat.Ino} //nolint:unconvert // narrower on macOS
	if result, isKnown := v.results[id]; isKnown {
		return result
	}
	if v.results == nil {
		v.results = map[fileID]error{}
	}
	err = check(file)
	// Any other failure says nothing of the file, as when this bundle is deleted during its check.
	if err == nil || isWrongContent(err) {
		v.results[id] = err
		v.Bytes += hostfs.Allocated(info)
	}
	return err
}

func isWrongContent(err error) bool {
	_, isWrong := errors.AsType[ContentError](err)
	return isWrong
}

// checkWhole reads all of the file. One that is whole gets its seal back, and one that is
// damaged loses it, so that no restore trusts a sample of it again.
func (c fileChecker) checkWhole(ctx context.Context, data *os.File) error {
	err := c.compareAll(ctx, data)
	switch {
	case err == nil:
		reseal(data, c.file.Sealed)
	case isWrongContent(err):
		breakSeal(data)
	}
	return err
}

func (c fileChecker) compareAll(ctx context.Context, data *os.File) error {
	// A slot that no entry names is zero in an image. In a layer it is never read.
	expected := make([]sum, pagesIn(c.file.Size))
	err := c.readIndex(func(e entry) error {
		if e.sum.isZero() {
			return nil
		}
		if int(e.slot) >= len(expected) {
			return damaged(c.file.Index, "lists a page outside its file")
		}
		expected[e.slot] = e.sum
		return nil
	})
	if err != nil {
		return err
	}
	for extent, err := range hostfs.Extents(data) {
		if err != nil {
			return err
		}
		end := pagesIn(extent.Offset + extent.Length + PageSize - 1)
		if err := c.compareSlots(ctx, data, expected, pagesIn(extent.Offset), end); err != nil {
			return err
		}
	}
	// What is still expected lies in a hole.
	if slot := slices.IndexFunc(expected, func(s sum) bool { return !s.isZero() }); slot >= 0 {
		return wrongPage(data, uint32(slot))
	}
	return nil
}

// compareSlots compares the slots from first up to end, and then clears them in expected.
func (c fileChecker) compareSlots(ctx context.Context, data *os.File, expected []sum, first, end int) error {
	buffer := make([]byte, min(end-first, chunkPages)*PageSize)
	for slot := first; slot < end; {
		if err := ctx.Err(); err != nil {
			return err
		}
		block := buffer[:min(end-slot, chunkPages)*PageSize]
		if _, err := data.ReadAt(block, int64(slot)*PageSize); err != nil {
			return err
		}
		if c.progress != nil {
			_, _ = c.progress.Write(block) // it only counts
		}
		for page := range slices.Chunk(block, PageSize) {
			isUnused := !c.isImage && expected[slot].isZero()
			if !isUnused && sumOf(page) != expected[slot] {
				return wrongPage(data, uint32(slot))
			}
			expected[slot] = sum{}
			slot++
		}
	}
	return nil
}
