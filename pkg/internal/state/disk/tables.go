package disk

import (
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// entry is an entry of an L1 or an L2 table. The zero value leaves its part of the disk to the
// layer below.
type entry uint64

const (
	// readsAsZeros hides the layers below. QEMU sets it on a cluster that the guest has discarded.
	readsAsZeros entry = 1
	// usedOnce says that the reference count of what the entry locates is 1.
	usedOnce entry = 1 << 63
	// offsetBits are those that an offset in the file can have, since it is that of a cluster.
	offsetBits entry = 1<<56 - clusterSize
)

// entryAt returns the entry for a table or a cluster of data at an offset in the file.
func entryAt(offset int64) entry { return entry(offset) | usedOnce }

func (e entry) offset() int64 { return int64(e & offsetBits) }

func (e entry) isZeros() bool { return e&readsAsZeros != 0 }

// isPlain is false for a compressed cluster, and for a damaged entry.
func (e entry) isPlain() bool { return e&^(readsAsZeros|usedOnce|offsetBits) == 0 }

// overlayFile reads the clusters of one frozen overlay, without the layers below it.
type overlayFile struct {
	file *os.File
	// size is that of the disk.
	size int64
	l1   []entry
}

// openOverlay refuses any feature of qcow2 that Mirage's overlays do not use.
func openOverlay(path string) (*overlayFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	overlay := &overlayFile{file: file}
	if err := overlay.readL1(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return overlay, nil
}

func (o *overlayFile) readL1() error {
	// maxL1Entries is QEMU's limit.
	const maxL1Entries = 32 << 20 / entrySize
	h, err := readHeader(o.file)
	if err != nil {
		return o.corruptError(err.Error())
	}
	if h.Version != 3 || h.ClusterBits != clusterBits || h.CryptMethod != 0 || h.Incompatible != 0 {
		return o.corruptError("it has a feature that Mirage does not use")
	}
	if h.L1Size > maxL1Entries || h.Size > uint64(h.L1Size)*bytesPerL1Entry {
		return o.corruptError("its table does not fit its size")
	}
	o.size = int64(h.Size)
	o.l1, err = o.readTable(int64(h.L1Offset), divideRoundingUp(o.size, bytesPerL1Entry))
	return err
}

// readL2 returns the table that an entry of the L1 table locates, or nil if there is none.
func (o *overlayFile) readL2(l1Index int) ([]entry, error) {
	if l1Index >= len(o.l1) || o.l1[l1Index].offset() == 0 {
		return nil, nil
	}
	return o.readTable(o.l1[l1Index].offset(), entriesPerTable)
}

func (o *overlayFile) readTable(offset, entries int64) ([]entry, error) {
	encoded := make([]byte, entries*entrySize)
	if err := o.read(encoded, offset); err != nil {
		return nil, err
	}
	table := make([]entry, entries)
	for i := range table {
		table[i] = entry(binary.BigEndian.Uint64(encoded[i*entrySize:]))
		if !table[i].isPlain() {
			return nil, o.corruptError("it has a compressed cluster or a damaged table")
		}
	}
	return table, nil
}

// read fills p from the file. Like QEMU, it takes what lies past the end of the file for zeros.
func (o *overlayFile) read(p []byte, offset int64) error {
	n, err := o.file.ReadAt(p, offset)
	clear(p[n:])
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (o *overlayFile) corruptError(reason string) error {
	return errdefs.New(api.CodeCorrupt, "disk layer %s: %s", o.file.Name(), reason)
}

func writeTable(file *os.File, table []entry, offset int64) error {
	encoded := make([]byte, 0, len(table)*entrySize)
	for _, e := range table {
		encoded = binary.BigEndian.AppendUint64(encoded, uint64(e))
	}
	_, err := file.WriteAt(encoded, offset)
	return err
}
