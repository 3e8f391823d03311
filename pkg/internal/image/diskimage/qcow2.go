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

var setUpQcow2 = sync.OnceFunc(func() {
	qcow2log.SetWarnFunc(nil)
	qcow2.SetDecompressor(qcow2.CompressionTypeZlib, func(r io.Reader) (io.ReadCloser, error) { return flate.NewReader(r), nil })
	qcow2.SetDecompressor(qcow2.CompressionTypeZstd, func(r io.Reader) (io.ReadCloser, error) {
		decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	})
})

// flatten writes the content of a qcow2 image.
func (s source) flatten(ctx context.Context, out *os.File) error {
	// The library would open a backing file, so it is shown only a header that
	// was checked, whatever happens to the file meanwhile.
	header := read(s, 0, sectorSize)
	size, err := checkQcow2(header)
	if err != nil {
		return err
	}
	if err := s.checkSize(size); err != nil {
		return err
	}
	setUpQcow2()
	image, err := qcow2.Open(checkedFile{ctx, s.File, header}, nil)
	if err == nil {
		err = image.Readable()
	}
	if err != nil {
		return errDamaged(err)
	}
	step := progress.Begin(ctx, "Converting "+s.label, size)
	defer step.End()
	err = qcow2convert.Convert(sparseFile{ctx, out}, image, qcow2convert.Options{Progress: counter{step}})
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Op == "write" {
		return err
	} else if err != nil {
		return errDamaged(err)
	}
	return out.Truncate(size)
}

// checkQcow2 returns the disk's size. It follows QEMU's docs/interop/qcow2.rst,
// with QEMU's own limits.
func checkQcow2(data []byte) (int64, error) {
	var header struct {
		qcow2.HeaderFieldsV2
		qcow2.HeaderFieldsV3
	}
	if err := binary.Read(bytes.NewReader(data), binary.BigEndian, &header); err != nil {
		return 0, err
	}
	has := func(bit int) bool { return header.Version >= 3 && header.IncompatibleFeatures&(1<<bit) != 0 }
	const flattenHint = "If you trust it, make a disk that stands alone with `qemu-img convert -O raw FILE disk.raw`, and use that."
	switch {
	case header.Version != 2 && header.Version != 3:
		return 0, errdefs.New(api.CodeUnsupported, "the disk is qcow version %d", header.Version).WithHint(flattenHint)
	case header.BackingFileOffset != 0:
		return 0, errdefs.New(api.CodeInvalidArgument, "the disk names a backing file, through which a guest could read a file of this host").WithHint(flattenHint)
	case has(qcow2.IncompatibleFeaturesExternalDataFileBit):
		return 0, errdefs.New(api.CodeInvalidArgument, "the disk names an external data file, through which a guest could read a file of this host").WithHint(flattenHint)
	case header.CryptMethod != qcow2.CryptMethodNone:
		return 0, errdefs.New(api.CodeUnsupported, "the disk is encrypted").WithHint(flattenHint)
	case has(qcow2.IncompatibleFeaturesExtendedL2EntriesBit):
		return 0, errdefs.New(api.CodeUnsupported, "the disk has subclusters (extended_l2)").WithHint(flattenHint)
	case has(qcow2.IncompatibleFeaturesCorruptBit):
		return 0, errDamaged(errors.New("QEMU has marked it as corrupt"))
	case header.ClusterBits < 9 || header.ClusterBits > 21 || header.L1Size > 4<<20 || uint64(header.L1Size)<<(2*header.ClusterBits-3) < header.Size:
		return 0, errDamaged(errors.New("its tables do not fit its size"))
	}
	return int64(header.Size), nil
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

type counter struct{ *progress.Step }

func (c counter) Update(n int64) { c.Add(n) }
