package hostfs

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

const modelBlock = 1 << 20

// In a file of the model, these stand for blocks that have no place on the device.
const hole, unflushed = -1, -2

// apfs models a volume with clones. The files are real, so their status counts each in full.
type apfs struct {
	t   *testing.T
	dir string
	// blocks lists the device's blocks that each file consists of.
	blocks map[string][]int64
	// snapshot is the blocks that a snapshot of the volume holds, such as Time Machine's.
	snapshot   []int64
	cannotFind bool
}

func newAPFS(t *testing.T) *apfs {
	volume := &apfs{t: t, dir: t.TempDir(), blocks: map[string][]int64{}}
	clones = volume
	t.Cleanup(func() { clones = hostClones{} })
	return volume
}

func (v *apfs) write(name string, blocks ...int64) string {
	path := filepath.Join(v.dir, name)
	file, err := os.Create(path)
	if err != nil {
		v.t.Fatal(err)
	}
	defer file.Close()
	for i, block := range blocks {
		if block == hole {
			continue
		}
		if _, err := file.WriteAt(bytes.Repeat([]byte{1}, modelBlock), int64(i)*modelBlock); err != nil {
			v.t.Fatal(err)
		}
	}
	v.blocks[path] = blocks
	return path
}

func (v *apfs) privateSize(path string) (size int64, err error) {
	for _, block := range v.blocks[path] {
		shared := slices.Contains(v.snapshot, block)
		for other, blocks := range v.blocks {
			shared = shared || other != path && slices.Contains(blocks, block)
		}
		if block == unflushed || block != hole && !shared {
			size += modelBlock
		}
	}
	return size, nil
}

func (v *apfs) locate(file *os.File, part Extent) (Extent, error) {
	if v.cannotFind {
		return Extent{}, errors.ErrUnsupported
	}
	blocks := v.blocks[file.Name()][part.Offset/modelBlock:]
	if blocks[0] < 0 {
		return Extent{Offset: -1, Length: modelBlock}, nil
	}
	run := int64(1)
	for run < int64(len(blocks)) && blocks[run] == blocks[0]+run {
		run++
	}
	return Extent{Offset: blocks[0] * modelBlock, Length: run * modelBlock}, nil
}

// expectBlocks rounds, since the real file system may add blocks of its own to a file.
func expectBlocks(t *testing.T, what string, size, want int64) {
	t.Helper()
	if got := (size + modelBlock/2) / modelBlock; got != want {
		t.Errorf("%s counts as %d blocks, want %d", what, got, want)
	}
}

func TestMeterCountsTheBlocksOfClonesOnce(t *testing.T) {
	volume := newAPFS(t)
	image := volume.write("image", 10, 11, hole, 12, 13)
	template := volume.write("template", 10, 20, hole, 12, 13)
	fork := volume.write("fork", 10, 20, unflushed, 30, 13)
	unrelated := volume.write("unrelated", 40, 41)

	// A snapshot of the volume leaves no file a private block, and must change nothing.
	for _, snapshot := range [][]int64{nil, {10, 11, 12, 13, 20, 30, 40, 41}} {
		volume.snapshot = snapshot
		var meter Meter
		expectBlocks(t, "the image", meter.Add(image), 4)
		expectBlocks(t, "its clone", meter.Add(template), 1)
		expectBlocks(t, "the clone's clone", meter.Add(fork), 2)
		expectBlocks(t, "another file", meter.Add(unrelated), 2)
		expectBlocks(t, "a clone that is met first", new(Meter).Add(fork), 5)
		expectBlocks(t, "the volume", new(Meter).Add(volume.dir), 9)
	}

	volume.cannotFind = true
	expectBlocks(t, "a volume that hides its blocks", new(Meter).Add(volume.dir), 15)
}

func TestDeletingACloneFreesOnlyItsOwnBlocks(t *testing.T) {
	volume := newAPFS(t)
	volume.write("image", 10, 11, 12)
	expectBlocks(t, "a clone", Exclusive(volume.write("clone", 10, 20, 12)), 1)
	expectBlocks(t, "another file", Exclusive(volume.write("unrelated", 40, 41)), 2)
}
