package supervisor

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// errOvertaken says that another merge has replaced the layers that this one copied.
var errOvertaken = errors.New("the layers have been merged already")

// merge is a shorter stand-in for the frozen layers of a disk, which is being put together.
type merge struct {
	// stage has the copies, and links to their sources. There a tidying of the disk's folder cannot
	// remove them, and a sweep does if the supervisor is killed.
	stage *store.Stage
	// first is the uppermost layer that the merge began with.
	first layerOfDisk

	// pending are the layers to copy next, top first, and pendingBase is what their copy rests on.
	pending      []string
	pendingBase  string
	pendingBytes int64

	// copies are lowest first, and each rests on the one before.
	copies      []mergedLayer
	copiedBytes int64
}

type mergedLayer struct {
	name string
	// readsLike is the layer of the disk that it can stand in for.
	readsLike string
}

// take makes layers in dir the pending ones.
func (m *merge) take(dir string, layers []string, base string) error {
	sizes, err := disk.StoredSizes(dir, layers)
	if err != nil {
		return err
	}
	for _, name := range layers {
		err := os.Link(filepath.Join(dir, name), m.stage.Path(name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	m.pending = layers
	m.pendingBase = base
	m.pendingBytes = disk.Total(sizes)
	return nil
}

// takeNewer takes those of a disk's frozen layers that no copy stands in for yet.
func (m *merge) takeNewer(dir string, frozen []string) error {
	for i, copied := range slices.Backward(m.copies) {
		// A layer is gone from the disk if another merge has replaced it.
		if at := slices.Index(frozen, copied.readsLike); at >= 0 {
			m.copies = m.copies[:i+1]
			return m.take(dir, frozen[:at], copied.name)
		}
	}
	return errOvertaken
}

// copyPending merges the pending layers, if there are any.
func (m *merge) copyPending(ctx context.Context) error {
	if len(m.pending) == 0 {
		return nil
	}
	name, err := disk.Merge(ctx, m.stage.Dir, m.pending, m.pendingBase)
	if err != nil {
		return err
	}
	m.copies = append(m.copies, mergedLayer{name: name, readsLike: m.pending[0]})
	m.copiedBytes += m.pendingBytes
	m.pending = nil
	return nil
}

// linkInto puts the copies in the disk's folder for good, and returns the path of the uppermost.
func (m *merge) linkInto(dir string) (path string, err error) {
	for _, copied := range m.copies {
		path = filepath.Join(dir, copied.name)
		if err := os.Link(m.stage.Path(copied.name), path); err != nil {
			return "", err
		}
	}
	return path, hostfs.Sync(dir)
}
