package oci

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/klauspost/compress/zstd"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// A chunk holds the blocks of one span of a disk that are not all zeros, each
// behind its offset. The spans are fixed, so a chunk that did not change keeps
// its digest and is not sent again.
const (
	chunkSpan  = 256 << 20
	chunkBlock = 64 << 10
	offsetSize = 8
)

// chunksOf returns, for each span that has data, the offsets of its blocks.
func chunksOf(data byterange.Set) (chunks [][]int64) {
	last := int64(-1)
	for _, r := range data {
		for block := r.Start &^ (chunkBlock - 1); block < r.End; block += chunkBlock {
			if block == last {
				continue
			}
			if last < 0 || block/chunkSpan != last/chunkSpan {
				chunks = append(chunks, nil)
			}
			chunks[len(chunks)-1] = append(chunks[len(chunks)-1], block)
			last = block
		}
	}
	return chunks
}

// writeChunk compresses the given blocks of a disk, and counts each as it is read.
func writeChunk(
	ctx context.Context, out io.Writer, disk *io.SectionReader, blocks []int64, count func(int64),
) error {
	encoder, err := zstd.NewWriter(out, zstd.WithEncoderConcurrency(1), zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	record := make([]byte, offsetSize+chunkBlock)
	zeros := make([]byte, chunkBlock)
	for _, offset := range blocks {
		block := record[offsetSize:][:min(chunkBlock, disk.Size()-offset)]
		source := cancellable(ctx, io.NewSectionReader(disk, offset, chunkBlock))
		if _, err := io.ReadFull(source, block); err != nil {
			return err
		}
		count(chunkBlock)
		if bytes.Equal(block, zeros[:len(block)]) {
			continue
		}
		binary.BigEndian.PutUint64(record, uint64(offset))
		if _, err := encoder.Write(record[:offsetSize+len(block)]); err != nil {
			return err
		}
	}
	return encoder.Close()
}

// chunkedFile is a sparse file that is put together from its chunks, in order.
type chunkedFile struct {
	*os.File
	size int64
	// next is the lowest offset still allowed. Offsets must rise, so a hostile
	// image cannot have the same block written again and again.
	next int64
}

func (f *chunkedFile) fill(chunk io.Reader) error {
	buffer := make([]byte, chunkBlock)
	for {
		var offset int64
		err := binary.Read(chunk, binary.BigEndian, &offset)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if offset < f.next || offset >= f.size || offset%chunkBlock != 0 {
			return errDamaged("a chunk has a block out of place, at %d", offset)
		}
		block := buffer[:min(chunkBlock, f.size-offset)]
		if _, err := io.ReadFull(chunk, block); err != nil {
			return err
		}
		if _, err := f.WriteAt(block, offset); err != nil {
			return err
		}
		f.next = offset + chunkBlock
	}
}
