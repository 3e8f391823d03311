package diskimage

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/zstd"
	qcow2convert "github.com/lima-vm/go-qcow2reader/convert"
	"github.com/lima-vm/go-qcow2reader/image/qcow2"
	qcow2log "github.com/lima-vm/go-qcow2reader/log"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

const qcow2Magic = qcow2.Magic

// setUpQcow2 silences the library and gives it decompressors. Those settings are global.
var setUpQcow2 = sync.OnceFunc(func() {
	qcow2log.SetWarnFunc(nil)
	qcow2.SetDecompressor(qcow2.CompressionTypeZlib, func(r io.Reader) (io.ReadCloser, error) {
		return flate.NewReader(r), nil
	})
	qcow2.SetDecompressor(qcow2.CompressionTypeZstd, func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r,
			zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	})
})

// convertQcow2 writes the content of a qcow2 image.
func (s source) convertQcow2(ctx context.Context, out *os.File) error {
	// The library would open a backing file, so it is shown only a header that
	// was checked, whatever happens to the file meanwhile.
	header := readPadded(s, 0, sectorSize)
	size, err := checkQcow2(header)
	if err != nil {
		return err
	}
	if err := s.checkSize(size); err != nil {
		return err
	}
	setUpQcow2()
	image, err := qcow2.Open(checkedFile{ctx: ctx, file: s.File, header: header}, nil)
	if err != nil {
		return errDamaged(err)
	}
	if err := image.Readable(); err != nil {
		return errDamaged(err)
	}
	step := progress.Begin(ctx, "Converting "+s.label, size)
	defer step.End()
	options := qcow2convert.Options{Progress: convertProgress{step}}
	err = qcow2convert.Convert(sparseFile{ctx, out}, image, options)
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Op == "write" {
		return err // The host's disk has failed, not the image.
	}
	if err != nil {
		return errDamaged(err)
	}
	return out.Truncate(size)
}

// checkQcow2 returns the disk's size. It follows QEMU's docs/interop/qcow2.rst,
// with QEMU's own limits.
func checkQcow2(data []byte) (int64, error) {
	var header qcow2Header
	if err := binary.Read(bytes.NewReader(data), binary.BigEndian, &header); err != nil {
		return 0, err
	}
	const flattenHint = "If you trust it, make a disk that stands alone with " +
		"`qemu-img convert -O raw FILE disk.raw`, and use that."
	switch {
	case header.Version != 2 && header.Version != 3:
		return 0, errdefs.New(api.CodeUnsupported, "the disk is qcow version %d", header.Version).
			WithHint(flattenHint)
	case header.BackingFileOffset != 0:
		return 0, errdefs.New(api.CodeInvalidArgument,
			"the disk names a backing file, through which a guest could read a file of this host").
			WithHint(flattenHint)
	case header.hasFeature(qcow2.IncompatibleFeaturesExternalDataFileBit):
		return 0, errdefs.New(api.CodeInvalidArgument, "the disk names an external data file, "+
			"through which a guest could read a file of this host").
			WithHint(flattenHint)
	case header.CryptMethod != qcow2.CryptMethodNone:
		return 0, errdefs.New(api.CodeUnsupported, "the disk is encrypted").WithHint(flattenHint)
	case header.hasFeature(qcow2.IncompatibleFeaturesExtendedL2EntriesBit):
		return 0, errdefs.New(api.CodeUnsupported, "the disk has subclusters (extended_l2)").
			WithHint(flattenHint)
	case header.hasFeature(qcow2.IncompatibleFeaturesCorruptBit):
		return 0, errDamaged(errors.New("QEMU has marked it as corrupt"))
	case !header.tablesFitSize():
		return 0, errDamaged(errors.New("its tables do not fit its size"))
	}
	return int64(header.Size), nil
}

type qcow2Header struct {
	qcow2.HeaderFieldsV2
	qcow2.HeaderFieldsV3
}

func (h qcow2Header) hasFeature(incompatibleBit int) bool {
	return h.Version >= 3 && h.IncompatibleFeatures&(1<<incompatibleBit) != 0
}

func (h qcow2Header) tablesFitSize() bool {
	if h.ClusterBits < 9 || h.ClusterBits > 21 || h.L1Size > 4<<20 {
		return false
	}
	// Each L1 entry leads to one cluster of 8-byte L2 entries, and each of those to a cluster.
	addressable := uint64(h.L1Size) << (2*h.ClusterBits - 3)
	return addressable >= h.Size
}

// checkedFile is a qcow2 file with a fixed header, in which a read past the end
// is an error rather than the end of the disk.
type checkedFile struct {
	ctx    context.Context
	file   *os.File
	header []byte
}

func (c checkedFile) ReadAt(data []byte, offset int64) (int, error) {
	if c.ctx.Err() != nil {
		return 0, context.Cause(c.ctx)
	}
	n, err := c.file.ReadAt(data, offset)
	if n > 0 && offset < int64(len(c.header)) {
		copy(data[:n], c.header[offset:])
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// convertProgress passes the library's progress on to a step.
type convertProgress struct{ *progress.Step }

func (c convertProgress) Update(n int64) { c.Add(n) }
