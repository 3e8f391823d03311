package disk

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// flushEvery is how many clusters a merge writes between flushes, which is 32 MiB. A flush cannot
// be cancelled, and it delays those of guests, so each must be short.
const flushEvery = 512

// Merge writes a new, durable overlay in dir that does the work of several, and returns its name.
// layers are frozen overlays in dir, top first, each resting on the next. The new one rests on
// base, which must read like the layer below the last, and need not be in dir yet.
//
// It reads only these layers and changes none, so a guest may be running on them.
func Merge(ctx context.Context, dir string, layers []string, base string) (string, error) {
	var sources []*overlayFile
	for i, name := range layers {
		source, err := openOverlay(filepath.Join(dir, name))
		if err != nil {
			return "", err
		}
		defer source.file.Close()
		// A smaller layer hides the end of those below it, and the merged one would show that.
		if i > 0 && source.size > sources[i-1].size {
			return "", errdefs.New(api.CodeCorrupt, "disk layer %s is larger than the one above it", name)
		}
		sources = append(sources, source)
	}
	sizes, err := StoredSizes(dir, layers)
	if err != nil {
		return "", err
	}
	name := NewOverlayName()
	return name, hostfs.Replace(filepath.Join(dir, name), 0o600, func(file *os.File) error {
		// A merge that filled the host's disk would make the writes of guests fail.
		hasRoom, err := hostfs.HasRoom(int(file.Fd()), Total(sizes))
		if err != nil {
			return err
		}
		if !hasRoom {
			return syscall.ENOSPC
		}
		m := merger{sources: sources, file: file, buffer: make([]byte, clusterSize)}
		return m.write(ctx, base)
	})
}

// merger writes one merged overlay from its start to its end.
type merger struct {
	// sources are top first.
	sources []*overlayFile
	file    *os.File
	// clusters is how many the file has so far.
	clusters int64
	// buffer holds one cluster.
	buffer []byte
}

func (m *merger) write(ctx context.Context, base string) error {
	top := m.sources[0]
	if err := writeHeader(m.file, base, top.size); err != nil {
		return err
	}
	m.clusters = emptyOverlayClusters(top.size)
	l1 := make([]entry, len(top.l1))
	for i := range l1 {
		l2, err := m.mergeTables(ctx, i)
		if err != nil {
			return err
		}
		if l2 == nil {
			continue
		}
		offset := m.allocate()
		if err := writeTable(m.file, l2, offset); err != nil {
			return err
		}
		l1[i] = entryAt(offset)
	}
	if err := writeTable(m.file, l1, l1TableOffset); err != nil {
		return err
	}
	return writeRefcounts(m.file, m.clusters)
}

// allocate returns the offset of a new cluster.
func (m *merger) allocate() int64 {
	offset := m.clusters * clusterSize
	m.clusters++
	return offset
}

// mergeTables copies the part of the disk that one L2 table covers, and returns the new table.
// Each cluster comes from the highest layer that has it. The result is nil if no layer has a table.
func (m *merger) mergeTables(ctx context.Context, l1Index int) (merged []entry, err error) {
	for _, source := range m.sources {
		table, err := source.readL2(l1Index)
		if err != nil {
			return nil, err
		}
		if table != nil && merged == nil {
			merged = make([]entry, entriesPerTable)
		}
		for i, from := range table {
			if merged[i] != 0 {
				continue
			}
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			position := int64(l1Index)*bytesPerL1Entry + int64(i)*clusterSize
			merged[i], err = m.copyCluster(source, from, position)
			if err != nil {
				return nil, err
			}
		}
	}
	return merged, nil
}

// copyCluster returns the new entry for the cluster that begins at a position on the disk.
func (m *merger) copyCluster(source *overlayFile, from entry, position int64) (entry, error) {
	switch {
	case position >= source.size:
		return 0, nil
	case from.isZeros():
		return readsAsZeros, nil
	case from.offset() == 0:
		return 0, nil
	}
	// A disk that has grown reads as zeros past its old end, even in the middle of a cluster.
	data := m.buffer[:min(clusterSize, source.size-position)]
	if err := source.read(data, from.offset()); err != nil {
		return 0, err
	}
	if bytes.Count(data, []byte{0}) == len(data) {
		return readsAsZeros, nil
	}
	offset := m.allocate()
	if _, err := m.file.WriteAt(data, offset); err != nil {
		return 0, err
	}
	if m.clusters%flushEvery == 0 {
		return entryAt(offset), m.file.Sync()
	}
	return entryAt(offset), nil
}
