package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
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
}

// LiveMemory returns the folders, which need not exist.
func (v *VM) LiveMemory() LiveMemory { return LiveMemoryIn(v.Dir) }

// LiveMemoryIn is LiveMemory for a VM's folder.
func LiveMemoryIn(dir string) LiveMemory {
	return LiveMemory{Baseline: filepath.Join(dir, baselineDir), Mapped: filepath.Join(dir, mappedDir)}
}

// SetBaseline makes the named files in dir the baseline, in place of what it had.
func (m LiveMemory) SetBaseline(dir string, names []string) error {
	if err := linkIntoFolder(dir, m.Baseline, names); err != nil {
		return err
	}
	for _, name := range entries(m.Baseline) {
		if !slices.Contains(names, name) {
			_ = os.Remove(filepath.Join(m.Baseline, name))
		}
	}
	return nil
}

// LinkBaseline links into dir those of the named files that the baseline still has.
func (m LiveMemory) LinkBaseline(dir string, names []string) error {
	for _, name := range names {
		err := linkFiles(m.Baseline, dir, []string{name})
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

// ReleaseBaseline frees the files that nothing but the baseline holds.
func (m LiveMemory) ReleaseBaseline() {
	for _, name := range entries(m.Baseline) {
		if path := filepath.Join(m.Baseline, name); isOnlyLink(path) {
			_ = os.Remove(path)
		}
	}
}

// Remove is for a VM whose hypervisor has ended.
func (m LiveMemory) Remove() {
	_ = os.RemoveAll(m.Baseline)
	_ = os.RemoveAll(m.Mapped)
}

func isOnlyLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Sys().(*syscall.Stat_t).Nlink == 1
}
