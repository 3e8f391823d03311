package ram

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// largeState is the size above which a restore checks only a sample of a state file. Such a
// file has the guest's RAM in it, or that of its display.
const largeState = 16 << 20

// SealState records in memory what is needed to check its finished state file in dir.
func SealState(ctx context.Context, dir string, memory *vm.Memory) (err error) {
	path := filepath.Join(dir, memory.State)
	state, err := os.Open(path)
	if err != nil {
		return err
	}
	defer state.Close()
	info, err := state.Stat()
	if err != nil {
		return err
	}
	memory.StateSize = info.Size()
	memory.StateSum, err = wholeChecksum(ctx, state, memory.StateSize)
	if err != nil || memory.StateSize <= largeState {
		return err
	}
	memory.StateSample, err = sampleChecksum(state, memory.StateSize)
	if err != nil {
		return err
	}
	memory.StateSealed, err = seal(path)
	return err
}

// checkState checks a memory's state file. Unless whole is set, a large one is only sampled.
func checkState(ctx context.Context, dir string, memory *vm.Memory, whole bool) error {
	state, info, err := openSized(dir, memory.State, memory.StateSize)
	if err != nil {
		return err
	}
	defer state.Close()

	isSealed := memory.StateSample != "" && info.ModTime().Unix() == memory.StateSealed
	var got string
	want := memory.StateSum
	switch {
	case hasFirstReleaseSum(memory):
		got, err = firstReleaseChecksum(state)
	case isSealed && !whole:
		want = memory.StateSample
		got, err = sampleChecksum(state, memory.StateSize)
	default:
		got, err = wholeChecksum(ctx, state, memory.StateSize)
	}
	if err != nil {
		return err
	}
	if got != want {
		breakSeal(state)
		return damaged(memory.State, "does not match its checksum")
	}
	if memory.StateSample != "" && !isSealed {
		reseal(state, memory.StateSealed)
	}
	return nil
}

func wholeChecksum(ctx context.Context, state *os.File, size int64) (string, error) {
	const pieceSize = 64 << 20
	hash := xxh3.New()
	for offset := int64(0); offset < size; offset += pieceSize {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		if _, err := io.Copy(hash, io.NewSectionReader(state, offset, pieceSize)); err != nil {
			return "", err
		}
	}
	return checksumText(hash), nil
}

// sampleChecksum sums pages at even steps, from the first to the last.
func sampleChecksum(state *os.File, size int64) (string, error) {
	hash := xxh3.New()
	for i := range int64(sampleSize + 1) {
		offset := (size - PageSize) * i / sampleSize
		if _, err := io.Copy(hash, io.NewSectionReader(state, offset, PageSize)); err != nil {
			return "", err
		}
	}
	return checksumText(hash), nil
}

func hasFirstReleaseSum(memory *vm.Memory) bool { return strings.HasPrefix(memory.StateSum, "crc32:") }

// firstReleaseChecksum covers the first 8 MiB.
func firstReleaseChecksum(state *os.File) (string, error) {
	hash := crc32.NewIEEE()
	_, err := io.Copy(hash, io.LimitReader(state, 8<<20))
	return fmt.Sprintf("crc32:%08x", hash.Sum32()), err
}
