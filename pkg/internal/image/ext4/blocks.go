package ext4

import (
	"math/bits"
	"os"
)

const (
	blockSize      = 4096
	blocksPerGroup = 8 * blockSize
	blocksPerMiB   = 1 << 20 / blockSize
)

// extent is a run of blocks on the disk, and where in a file they belong.
type extent struct{ logical, start, count uint32 }

// blockFile hands out the blocks of the output in rising order, each only once,
// so that a block nobody writes reads as zeros.
type blockFile struct {
	file *os.File
	next uint32

	// pending gathers neighbouring blocks, so that small files share a write.
	pending      []byte
	pendingStart uint32
}

func newBlockFile(file *os.File) *blockFile {
	return &blockFile{file: file, pending: make([]byte, 0, 1<<20)}
}

// allocate takes from minCount to maxCount adjacent blocks of one group.
func (b *blockFile) allocate(minCount, maxCount uint32) (extent, error) {
	for b.next < MaxSize/blockSize {
		group := b.next / blocksPerGroup
		start := max(b.next, group*blocksPerGroup+headerBlocks(group))
		end := (group + 1) * blocksPerGroup
		if end-start >= minCount {
			b.next = start + min(maxCount, end-start)
			return extent{start: start, count: b.next - start}, nil
		}
		b.next = end
	}
	return extent{}, errTooLarge()
}

// store writes at most a block of data to a new block.
func (b *blockFile) store(data []byte) (uint32, error) {
	block, err := b.allocate(1, 1)
	if err != nil {
		return 0, err
	}
	return block.start, b.write(block.start, data)
}

// write puts data at a block, padded with zeros to whole blocks.
func (b *blockFile) write(block uint32, data []byte) error {
	adjacent := block == b.pendingStart+uint32(len(b.pending)/blockSize)
	if !adjacent || len(b.pending)+len(data) > cap(b.pending) {
		if err := b.flush(); err != nil {
			return err
		}
		b.pendingStart = block
	}
	b.pending = append(b.pending, data...)
	padding := roundUp(len(data), blockSize) - len(data)
	b.pending = append(b.pending, zeros[:padding]...)
	return nil
}

func (b *blockFile) flush() error {
	_, err := b.file.WriteAt(b.pending, int64(b.pendingStart)*blockSize)
	b.pending = b.pending[:0]
	return err
}

// finish gives the file its size, and gives the host back the blocks of the
// files that were replaced or removed.
func (b *blockFile) finish(total uint32, used bitmap) error {
	if err := b.flush(); err != nil {
		return err
	}
	if err := b.file.Truncate(int64(total) * blockSize); err != nil {
		return err
	}
	for block := uint32(0); block < b.next; block++ {
		start := block
		for block < b.next && !used.has(block) {
			block++
		}
		if block > start {
			if err := b.erase(int64(start)*blockSize, int64(block-start)*blockSize); err != nil {
				return err
			}
		}
	}
	return nil
}

// erase makes a range read as zeros, by writing them if the host cannot punch a hole.
// An image that deleted a secret must not pass it on in its free space.
func (b *blockFile) erase(offset, length int64) error {
	if punchHole(b.file, offset, length) == nil {
		return nil
	}
	for end := offset + length; offset < end; offset += chunkSize {
		if _, err := b.file.WriteAt(zeros[:min(chunkSize, end-offset)], offset); err != nil {
			return err
		}
	}
	return nil
}

func roundUp(n, multiple int) int { return (n + multiple - 1) / multiple * multiple }

// bitmap is a set of numbers in ext4's bit order. It grows a block at a time.
type bitmap []byte

func (m *bitmap) set(start, count uint32) {
	for int(start+count) > 8*len(*m) {
		*m = append(*m, zeros[:blockSize]...)
	}
	for i := start; i < start+count; i++ {
		(*m)[i/8] |= 1 << (i % 8)
	}
}

func (m bitmap) has(i uint32) bool { return m[i/8]&(1<<(i%8)) != 0 }

func (m bitmap) count() (n uint32) {
	for _, b := range m {
		n += uint32(bits.OnesCount8(b))
	}
	return n
}
