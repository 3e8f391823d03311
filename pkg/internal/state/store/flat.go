package store

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// FlatImages is a cache of saved RAMs with their layers applied. A hypervisor maps one file, so
// forks can share the pages of a layer only through such an image. Any of them can be removed at any time.
//
// Each is a folder with the image and a link to its memory's state file. Once that is the only
// link, nothing can restore that memory any more.
type FlatImages struct{ home Home }

// FlatImages returns the home's cache.
func (h Home) FlatImages() FlatImages { return FlatImages{home: h} }

// Dir returns the folder that holds them all.
func (f FlatImages) Dir() string { return f.home.path(flatDir) }

// Count returns how many there are.
func (f FlatImages) Count() int { return len(entries(f.Dir())) }

// hostBoot is part of each image's name. An image is not flushed to the disk, since that would take
// longer than making it. So one from before a restart of the host cannot be trusted.
var hostBoot = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// FolderOf returns the folder of a memory's image, which need not exist.
func (f FlatImages) FolderOf(memory *vm.Memory) string {
	return filepath.Join(f.Dir(), memory.State+"."+hostBoot())
}

// Link gives the image of a memory a further name, and reports whether there is a sound one.
// dir has the memory's files.
func (f FlatImages) Link(dir string, memory *vm.Memory, path string) bool {
	folder := f.FolderOf(memory)
	if os.Link(filepath.Join(folder, flatImageFile), path) != nil {
		return false
	}
	info, err := os.Stat(path)
	isSealed := err == nil && info.ModTime().Unix() == memory.Pages.Image.Sealed
	saved := ram.Saved{Dir: dir, Pages: *memory.Pages}
	if !isSealed || saved.CheckFlat(path) != nil {
		_ = os.Remove(path)
		f.Remove(memory)
		return false
	}
	// The folder's time says when it was last used.
	_ = os.Chtimes(folder, time.Time{}, time.Now())
	return true
}

// Build is Link that first makes the image, from the memory's files in dir. It removes the least
// recently used images, so that all of them take at most limit bytes, unless this one alone takes more.
func (f FlatImages) Build(ctx context.Context, dir string, memory *vm.Memory, path string, limit int64) error {
	if hostBoot() == "" {
		return errors.New("the host does not tell when it has restarted")
	}
	// Forks that start together all have a link to this file, and so wait for the first of them.
	lock, err := hostfs.Lock(ctx, filepath.Join(dir, memory.State))
	if err != nil {
		return err
	}
	defer lock.Close()
	if f.Link(dir, memory, path) {
		return nil
	}

	saved := ram.Saved{Dir: dir, Pages: *memory.Pages}
	size := min(saved.ImageBytes()+saved.LayerBytes(), memory.RAMSize())
	// A folder that has lost its image would keep the new one out.
	f.Remove(memory)
	f.RemoveUnusable()
	f.shrinkTo(limit - size)
	stage, err := f.home.Stage()
	if err != nil {
		return err
	}
	defer stage.Discard()
	if err := writeFlatImage(ctx, stage.Path(flatImageFile), saved, size); err != nil {
		return err
	}
	if err := os.Link(filepath.Join(dir, memory.State), stage.Path(flatStateFile)); err != nil {
		return err
	}
	if err := ignoreExist(os.Mkdir(f.Dir(), 0o700)); err != nil {
		return err
	}
	if err := os.Link(stage.Path(flatImageFile), path); err != nil {
		return err
	}
	// The caller has its image, even if the cache cannot keep it.
	_ = os.Rename(stage.Dir, f.FolderOf(memory))
	return nil
}

func writeFlatImage(ctx context.Context, path string, saved ram.Saved, size int64) error {
	image, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer image.Close()
	if hasRoom, err := hostfs.HasRoom(int(image.Fd()), size); !hasRoom {
		return cmp.Or[error](err, syscall.ENOSPC)
	}
	if err := saved.Flatten(ctx, image); err != nil {
		return err
	}
	if err := image.Close(); err != nil {
		return err
	}
	return os.Chtimes(path, time.Time{}, time.Unix(saved.Pages.Image.Sealed, 0))
}

// shrinkTo keeps the most recently used images that fit in limit bytes.
func (f FlatImages) shrinkTo(limit int64) {
	folders := f.home.foldersIn(flatDir)
	lastUse := map[string]time.Time{}
	for _, folder := range folders {
		if info, err := os.Stat(folder); err == nil {
			lastUse[folder] = info.ModTime()
		}
	}
	slices.SortFunc(folders, func(a, b string) int { return lastUse[b].Compare(lastUse[a]) })
	var meter hostfs.Meter
	for _, folder := range folders {
		limit -= meter.Add(filepath.Join(folder, flatImageFile))
		if limit < 0 {
			_ = f.home.deleteFolder(folder)
		}
	}
}

// unusable returns the folders of the images that no restore can use any more.
func (f FlatImages) unusable() (folders []string) {
	for _, folder := range f.home.foldersIn(flatDir) {
		state := filepath.Join(folder, flatStateFile)
		if !strings.HasSuffix(folder, "."+hostBoot()) || !pathExists(state) || isOnlyLink(state) {
			folders = append(folders, folder)
		}
	}
	return folders
}

// RemoveUnusable removes the images whose memory has gone.
func (f FlatImages) RemoveUnusable() {
	for _, folder := range f.unusable() {
		_ = f.home.deleteFolder(folder)
	}
}

// Remove removes the image of a memory, if there is one. VMs that have it mapped keep it.
func (f FlatImages) Remove(memory *vm.Memory) { _ = f.home.deleteFolder(f.FolderOf(memory)) }
