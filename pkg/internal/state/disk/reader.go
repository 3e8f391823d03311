package disk

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"sort"

	"github.com/lima-vm/go-qcow2reader/image"
	"github.com/lima-vm/go-qcow2reader/image/qcow2"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Reader reads a disk that is not being written as a guest would see it,
// through all its layers. It is safe for concurrent use.
type Reader struct{ top image.Image }

// Open opens the disk whose top layer is at path.
func Open(path string) (*Reader, error) {
	// Chain refuses loops and layers outside the folder, which qcow2.Open follows.
	if _, err := Chain(filepath.Split(path)); err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	top, _ := openLayer(file, "") // Readable returns the same error.
	if err := top.Readable(); err != nil {
		_ = top.Close()
		return nil, errdefs.New(api.CodeCorrupt, "disk layer %s: %w", path, err)
	}
	return &Reader{top}, nil
}

// Size returns the disk's size in bytes.
func (r *Reader) Size() int64 { return r.top.Size() }

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) { return r.top.ReadAt(p, offset) }

// Close closes all the layers.
func (r *Reader) Close() error { return r.top.Close() }

// Extents returns the parts of the disk that may hold something other than
// zeros, in order.
func (r *Reader) Extents() ([]hostfs.Extent, error) {
	var extents []hostfs.Extent
	for offset := int64(0); offset < r.Size(); {
		next, err := r.top.Extent(offset, r.Size()-offset)
		if err != nil {
			return nil, err
		}
		if !next.Zero {
			length := min(next.Length, r.Size()-offset)
			extents = append(extents, hostfs.Extent{Offset: offset, Length: length})
		}
		offset += next.Length
	}
	return extents, nil
}

// Data returns the Extents as a set.
func (r *Reader) Data() (byterange.Set, error) {
	extents, err := r.Extents()
	if err != nil {
		return nil, err
	}
	ranges := make([]byterange.Range, len(extents))
	for i, extent := range extents {
		ranges[i] = byterange.At(extent.Offset, extent.Length)
	}
	return byterange.Union(ranges), nil
}

// openLayer is an image.OpenWithType that goes by the file's name. It returns an image even
// when it fails, since qcow2.Open closes whatever it is handed. That image's Readable returns
// the error.
func openLayer(opened io.ReaderAt, _ image.Type) (image.Image, error) {
	file, ok := opened.(*os.File)
	if !ok {
		err := errors.New("a layer is not a file")
		return &rawLayer{err: err}, err
	}
	if !IsOverlay(file.Name()) {
		layer := &rawLayer{File: file}
		layer.err = layer.findData()
		return layer, layer.err
	}
	overlay, err := qcow2.Open(file, openLayer)
	if err != nil {
		return &rawLayer{File: file, err: err}, err
	}
	return overlay, overlay.Readable()
}

// rawLayer is a raw file that knows its holes, which the library's does not.
type rawLayer struct {
	*os.File
	size int64
	data []hostfs.Extent
	err  error
}

// findData fills in data and size.
func (l *rawLayer) findData() (err error) {
	for extent, err := range hostfs.Extents(l.File) {
		if err != nil {
			return err
		}
		l.data = append(l.data, extent)
	}
	l.size, err = l.Seek(0, io.SeekEnd)
	return err
}

func (l *rawLayer) Type() image.Type { return "raw" }
func (l *rawLayer) Size() int64      { return l.size }
func (l *rawLayer) Readable() error  { return l.err }

// Extent answers in whole clusters, as the overlays above expect.
func (l *rawLayer) Extent(start, length int64) (image.Extent, error) {
	next := sort.Search(len(l.data), func(i int) bool {
		return l.data[i].Offset+l.data[i].Length > start
	})
	if next == len(l.data) {
		return image.Extent{Start: start, Length: length, Zero: true}, nil
	}
	data := l.data[next]
	dataStart := data.Offset / clusterSize * clusterSize
	if dataStart > start {
		return image.Extent{Start: start, Length: min(length, dataStart-start), Zero: true}, nil
	}
	dataEnd := divideRoundingUp(data.Offset+data.Length, clusterSize) * clusterSize
	return image.Extent{Start: start, Length: min(length, dataEnd-start), Allocated: true}, nil
}
