package stagecopy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Digest sums up all that a copy of the sources would keep, except for times and holes.
func Digest(ctx context.Context, sources wire.StageSources) (wire.StageDigest, error) {
	d := digester{sum: sha256.New(), block: make([]byte, bufferSize), zeros: make([]byte, bufferSize)}
	err := walk(ctx, sources, func(file *copysource.File, content int) error {
		if err := wire.WriteEntry(d.sum, file.Identity()); err != nil || !file.HasContent() {
			return err
		}
		return inroot.PathError("read", file.Location, d.addContent(ctx, content, &file.Stat))
	})
	return wire.StageDigest{Sum: d.sum.Sum(nil)}, err
}

type digester struct {
	sum          hash.Hash
	block, zeros []byte
}

// addContent adds each block that is not all zeros, after its offset. So holes need not be read,
// and count the same as zeros.
func (d *digester) addContent(ctx context.Context, fd int, stat *unix.Stat_t) error {
	for offset := int64(0); offset < stat.Size; offset += bufferSize {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if hasHoles(stat) {
			data, err := unix.Seek(fd, offset, unix.SEEK_DATA)
			if errors.Is(err, unix.ENXIO) { // There is no more data.
				break
			}
			if err != nil {
				return err
			}
			offset = data - data%bufferSize
		}
		block := d.block[:min(stat.Size-offset, bufferSize)]
		if err := readAt(fd, block, offset); err != nil {
			return err
		}
		if !bytes.Equal(block, d.zeros[:len(block)]) {
			d.addOffset(offset)
			d.sum.Write(block)
		}
	}
	// No block has this offset, so it marks the end.
	d.addOffset(stat.Size)
	return nil
}

func (d *digester) addOffset(offset int64) { d.sum.Write(binary.AppendVarint(nil, offset)) }

func readAt(fd int, block []byte, offset int64) error {
	for len(block) > 0 {
		count, err := unix.Pread(fd, block, offset)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case count == 0:
			return io.ErrUnexpectedEOF
		}
		block = block[count:]
		offset += int64(count)
	}
	return nil
}
