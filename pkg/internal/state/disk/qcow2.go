package disk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	qcow2Magic  = 0x514649fb
	clusterBits = 16
	clusterSize = 1 << clusterBits
	// bytesPerL1Entry is how much of the disk one table of clusters covers.
	bytesPerL1Entry        = clusterSize / 8 * clusterSize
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
	// One cluster each for the header, the refcount table and its only block;
	// then the L1 table.
	const refcountTable, refcountBlock, l1Table = 1 * clusterSize, 2 * clusterSize, 3 * clusterSize
	l1Entries := (size + bytesPerL1Entry - 1) / bytesPerL1Entry
	clusters := 3 + (l1Entries*8+clusterSize-1)/clusterSize

	format := "raw"
	if IsOverlay(backing) {
		format = "qcow2"
	}
	var extensions [24]byte // the backing format, padded, then the end marker
	binary.BigEndian.PutUint32(extensions[0:], backingFormatExtension)
	binary.BigEndian.PutUint32(extensions[4:], uint32(len(format)))
	copy(extensions[8:], format)

	headerSize := binary.Size(header{})
	first, err := binary.Append(nil, binary.BigEndian, header{
		Magic: qcow2Magic, Version: 3, Length: uint32(headerSize),
		BackingOffset: uint64(headerSize + len(extensions)), BackingSize: uint32(len(backing)),
		ClusterBits: clusterBits, Size: uint64(size),
		L1Size: uint32(l1Entries), L1Offset: l1Table,
		RefcountTableOffset: refcountTable, RefcountTableClusters: 1, RefcountOrder: 4,
	})
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	write := func(offset int64, data []byte) error {
		_, err := file.WriteAt(data, offset)
		return err
	}
	err = errors.Join(
		write(0, append(append(first, extensions[:]...), backing...)),
		write(refcountTable, binary.BigEndian.AppendUint64(nil, refcountBlock)),
		write(refcountBlock, bytes.Repeat([]byte{0, 1}, int(clusters))),
		file.Truncate(clusters*clusterSize),
		file.Close(),
	)
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

// readOverlay returns an overlay's size and the name of the layer below it.
func readOverlay(file io.ReaderAt) (size int64, backing string, err error) {
	var h header
	if err := binary.Read(io.NewSectionReader(file, 0, clusterSize), binary.BigEndian, &h); err != nil || h.Magic != qcow2Magic {
		return 0, "", errdefs.New(api.CodeCorrupt, "not a qcow2 file")
	}
	name := make([]byte, min(h.BackingSize, maxBackingName))
	if _, err := file.ReadAt(name, int64(h.BackingOffset)); err != nil {
		return 0, "", errdefs.New(api.CodeCorrupt, "its header is cut short")
	}
	if backing = string(name); backing != "" && (backing == "." || !filepath.IsLocal(backing) || filepath.Base(backing) != backing) {
		return 0, "", errdefs.New(api.CodeCorrupt, "it rests on %q, which is outside its folder", backing)
	}
	return int64(h.Size), backing, nil
}
