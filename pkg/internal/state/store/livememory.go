package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// A live VM has links to saved memory in two folders, which no record names and which go when it ends.
//
//   - The baseline is its last save, to which the next one adds only what has changed. It is a
//     cache: any of its files may be removed at any time, and that save then stores more.
//   - The mapped folder has the image that its hypervisor has mapped. The space is in use while the VM
//     runs, whether or not a link says so.

// LiveMemory is those two folders of one VM.
type LiveMemory struct {
	Baseline, Mapped string
	// mark is an empty file that tells purges of the baseline, so that they need not look into every
	// VM. It is "" for a scratch VM, since there are few of those.
	mark string
}

// LiveMemory returns the folders, which need not exist.
func (v *VM) LiveMemory() LiveMemory { return LiveMemoryIn(v.Dir) }

// LiveMemoryIn is LiveMemory for a VM's folder.
func LiveMemoryIn(dir string) LiveMemory {
	m := LiveMemory{Baseline: filepath.Join(dir, baselineDir), Mapped: filepath.Join(dir, mappedDir)}
	if parent := filepath.Dir(dir); filepath.Base(parent) != scratchDir {
		m.mark = filepath.Join(filepath.Dir(parent), baselineMarksDir, filepath.Base(dir))
	}
	return m
}

// SetBaseline makes the named files in dir the baseline, in place of what it had.
func (m LiveMemory) SetBaseline(dir string, names []string) error {
	for _, name := range entries(m.Baseline) {
		if !slices.Contains(names, name) {
			_ = os.Remove(filepath.Join(m.Baseline, name))
		}
	}
	// The folder's time says when it was last used, also by a save that had nothing to add.
	_ = os.Chtimes(m.Baseline, time.Time{}, time.Now())
	if err := m.markBaseline(); err != nil {
		return err
	}
	return linkIntoFolder(dir, m.Baseline, names)
}

func (m LiveMemory) markBaseline() error {
	if m.mark == "" || pathExists(m.mark) {
		return nil
	}
	if err := ignoreExist(os.Mkdir(filepath.Dir(m.mark), 0o700)); err != nil {
		return err
	}
	return os.WriteFile(m.mark, nil, 0o600)
}

// LinkExisting links those of the named files that a folder, such as a baseline, still has.
func LinkExisting(from, to string, names []string) error {
	for _, name := range names {
		err := linkFiles(from, to, []string{name})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// AddMapped links the named files in dir into the mapped folder.
func (m LiveMemory) AddMapped(dir string, names []string) error {
	return linkIntoFolder(dir, m.Mapped, names)
}

func linkIntoFolder(from, to string, names []string) error {
	if err := ignoreExist(os.Mkdir(to, 0o700)); err != nil {
		return err
	}
	return linkFiles(from, to, names)
}

// CameFrom reports whether the VM's RAM was restored from an image, or from a flat copy of it.
func (m LiveMemory) CameFrom(image vm.PageFile) bool {
	return pathExists(filepath.Join(m.Mapped, image.Index))
}

// ReleaseBaseline frees the files that nothing but this baseline holds, as after a save that has failed.
func (m LiveMemory) ReleaseBaseline() {
	for _, name := range entries(m.Baseline) {
		if path := filepath.Join(m.Baseline, name); isOnlyLink(path) {
			_ = os.Remove(path)
		}
	}
}

// FilesButBaseline returns the paths in a VM's folder, but for that of its baseline.
func (v *VM) FilesButBaseline() (paths []string) {
	all, _ := os.ReadDir(v.Dir) // a VM that has gone has none
	for _, entry := range all {
		if entry.Name() != baselineDir {
			paths = append(paths, v.Path(entry.Name()))
		}
	}
	return paths
}

// Remove is for a VM whose hypervisor has ended.
func (m LiveMemory) Remove() {
	_ = os.RemoveAll(m.Baseline)
	_ = os.RemoveAll(m.Mapped)
	_ = os.RemoveAll(m.mark)
}

func isOnlyLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && hasOneName(info)
}
