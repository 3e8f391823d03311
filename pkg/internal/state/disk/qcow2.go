package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	qcow2Magic  = 0x514649fb
	clusterBits = 16
	clusterSize = 1 << clusterBits
	// An entry of the L1 table locates an L2 table, and an entry of that a cluster of data.
	entrySize       = 8
	entriesPerTable = clusterSize / entrySize
	// bytesPerL1Entry is how much of the disk one L2 table covers.
	bytesPerL1Entry        = entriesPerTable * clusterSize
	countsPerBlock         = clusterSize / 2
	backingFormatExtension = 0xe2792aca
	maxBackingName         = 255
)

// header is the version 3 header of QEMU's docs/interop/qcow2.txt.
type header struct {
	Magic, Version        uint32
	BackingOffset         uint64
	BackingSize           uint32
	ClusterBits           uint32
	Size                  uint64
	CryptMethod           uint32
	L1Size                uint32
	L1Offset              uint64
	RefcountTableOffset   uint64
	RefcountTableClusters uint32
	Snapshots             uint32
	SnapshotsOffset       uint64
	Incompatible          uint64
	Compatible            uint64
	Autoclear             uint64
	RefcountOrder         uint32
	Length                uint32
}

// NewOverlay creates an empty qcow2 layer of size bytes at path, over the layer
// called backing in the same folder. Writing these few bytes here saves each VM
// a run of qemu-img. The file is not synced.
func NewOverlay(path, backing string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(writeOverlay(file, backing, size), file.Close()); err != nil {
		_ = os.Remove(path)
		return err
	}
	return nil
}

// A new overlay has one cluster each for the header, the refcount table and its first block.
// The L1 table follows.
const (
	refcountTableOffset = 1 * clusterSize
	refcountBlockOffset = 2 * clusterSize
	l1TableOffset       = 3 * clusterSize
)

func writeOverlay(file *os.File, backing string, size int64) error {
	if err := writeHeader(file, backing, size); err != nil {
		return err
	}
	// The L1 table is all zeros, so it can be a hole.
	return writeRefcounts(file, emptyOverlayClusters(size))
}

// emptyOverlayClusters returns how many clusters an overlay takes before it has any data.
func emptyOverlayClusters(size int64) int64 {
	l1Entries := divideRoundingUp(size, bytesPerL1Entry)
	return divideRoundingUp(l1TableOffset+l1Entries*entrySize, clusterSize)
}

func writeHeader(file *os.File, backing string, size int64) error {
	first, err := firstCluster(backing, size)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(first, 0)
	return err
}

// writeRefcounts completes an overlay that has this many clusters, each of which is used once.
// If one block of counts is too few, further blocks go at the end of the file.
func writeRefcounts(file *os.File, clusters int64) error {
	blocks := []int64{refcountBlockOffset}
	for int64(len(blocks))*countsPerBlock < clusters {
		blocks = append(blocks, clusters*clusterSize)
		clusters++
	}
	if len(blocks) > entriesPerTable {
		return errdefs.New(api.CodeLimitExceeded, "a disk layer cannot hold more than 16 TiB")
	}
	var table []byte
	for i, offset := range blocks {
		table = binary.BigEndian.AppendUint64(table, uint64(offset))
		counted := min(countsPerBlock, clusters-int64(i)*countsPerBlock)
		countOfOne := []byte{0, 1}
		if _, err := file.WriteAt(bytes.Repeat(countOfOne, int(counted)), offset); err != nil {
			return err
		}
	}
	if _, err := file.WriteAt(table, refcountTableOffset); err != nil {
		return err
	}
	return file.Truncate(clusters * clusterSize)
}

// firstCluster returns the header, its extensions and the name of the backing file.
func firstCluster(backing string, size int64) ([]byte, error) {
	format := formatOf(backing)
	var extensions [24]byte // the backing format, padded, then the end marker
	binary.BigEndian.PutUint32(extensions[0:], backingFormatExtension)
	binary.BigEndian.PutUint32(extensions[4:], uint32(len(format)))
	copy(extensions[8:], format)

	headerSize := binary.Size(header{})
	encoded, err := binary.Append(nil, binary.BigEndian, header{
		Magic:                 qcow2Magic,
		Version:               3,
		BackingOffset:         uint64(headerSize + len(extensions)),
		BackingSize:           uint32(len(backing)),
		ClusterBits:           clusterBits,
		Size:                  uint64(size),
		L1Size:                uint32(divideRoundingUp(size, bytesPerL1Entry)),
		L1Offset:              l1TableOffset,
		RefcountTableOffset:   refcountTableOffset,
		RefcountTableClusters: 1,
		RefcountOrder:         4, // A count has 2⁴ bits.
		Length:                uint32(headerSize),
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(encoded, extensions[:], []byte(backing)), nil
}

func divideRoundingUp(n, divisor int64) int64 { return (n + divisor - 1) / divisor }

func readHeader(file io.ReaderAt) (h header, err error) {
	err = binary.Read(io.NewSectionReader(file, 0, clusterSize), binary.BigEndian, &h)
	if err != nil || h.Magic != qcow2Magic {
		return header{}, errdefs.New(api.CodeCorrupt, "not a qcow2 file")
	}
	return h, nil
}

// readOverlay returns an overlay's size and the name of the layer below it.
func readOverlay(file io.ReaderAt) (size int64, backing string, err error) {
	h, err := readHeader(file)
	if err != nil {
		return 0, "", err
	}
	name := make([]byte, min(h.BackingSize, maxBackingName))
	if _, err := file.ReadAt(name, int64(h.BackingOffset)); err != nil {
		return 0, "", errdefs.New(api.CodeCorrupt, "its header is cut short")
	}
	backing = string(name)
	isBareName := backing != "." && filepath.IsLocal(backing) && filepath.Base(backing) == backing
	if backing != "" && !isBareName {
		return 0, "", errdefs.New(api.CodeCorrupt, "it rests on %q, which is outside its folder", backing)
	}
	return int64(h.Size), backing, nil
}
