package store

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// The memory cache is the baselines of all live VMs, and the flat images. It has links to the files of
// saved memories, so deleting a bundle's folder does not free those by itself.

// baselineRetention is how long a baseline that no bundle shares waits for the VM's next save.
const baselineRetention = time.Hour

// isMemoryFile reports whether a name is that of a file which the memory cache can have a link to.
func isMemoryFile(name string) bool {
	return slices.Contains([]string{".ram", ".pages", ".sums", ".state"}, filepath.Ext(name))
}

// memoryFilesUnder returns the names of the memory files in some folders, at any depth, each once.
func memoryFilesUnder(dirs ...string) (names []string) {
	for _, dir := range dirs {
		_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil && isMemoryFile(entry.Name()) {
				names = append(names, entry.Name())
			}
			return nil
		})
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// baselineLinks has, by the name of a file, the paths that it has in baselines.
type baselineLinks map[string][]string

func linksIn(baselines []string) baselineLinks {
	links := baselineLinks{}
	for _, baseline := range baselines {
		for _, name := range entries(baseline) {
			links[name] = append(links[name], filepath.Join(baseline, name))
		}
	}
	return links
}

// baselines returns the folders in which there can be a baseline. Its cost does not grow with
// the number of VMs at rest.
func (h Home) baselines() (folders []string) {
	for _, id := range entries(h.path(baselineMarksDir)) {
		folders = append(folders, h.path(keptDir, id, baselineDir))
	}
	for _, dir := range h.foldersIn(scratchDir) {
		folders = append(folders, filepath.Join(dir, baselineDir))
	}
	return folders
}

// lastLinks returns the links to a file if it has no others. Those in gone count as deleted.
func (b baselineLinks) lastLinks(name string, gone *hostfs.Tally) []string {
	paths := slices.DeleteFunc(slices.Clone(b[name]), func(path string) bool {
		return gone.Has(path) || !pathExists(path)
	})
	if len(paths) == 0 || gone.LinksLeft(paths[0]) > len(paths) {
		return nil
	}
	return paths
}

// HeldMemory is the memory files that something has before it is deleted for good.
type HeldMemory struct {
	home  Home
	names []string
}

// HeldMemory returns the VM's own memory files, and not those of its snapshots. A live VM lets go
// of them when it ends, so a purge asks for them before it ends the VM.
func (v *VM) HeldMemory() HeldMemory {
	live := v.LiveMemory()
	names := slices.Concat(entries(v.Dir), entries(live.Baseline), entries(live.Mapped))
	isOther := func(name string) bool { return !isMemoryFile(name) }
	return HeldMemory{home: v.home, names: slices.DeleteFunc(names, isOther)}
}

// Release frees those of the files that only the memory cache still has. It comes after the
// deletion, so of two purges at once the later one sees that both have let go.
func (m HeldMemory) Release() {
	if len(m.names) == 0 {
		return
	}
	links := linksIn(m.home.baselines())
	for _, name := range m.names {
		removeLinks(links.lastLinks(name, new(hostfs.Tally)))
	}
	m.home.FlatImages().RemoveUnusable()
}

func removeLinks(paths []string) {
	for _, path := range paths {
		_ = os.Remove(path)
	}
}

// purgeFolder is deleteFolder for one that may have saved memories. It also frees what the
// memory cache has kept of those.
func (h Home) purgeFolder(dir string) error {
	held := HeldMemory{home: h, names: memoryFilesUnder(dir)}
	defer held.Release()
	return h.deleteFolder(dir)
}

// PurgeIfFailed discards a copy of a VM if err says that it has come to nothing, as on a full disk.
// Discard alone would leave the saved pages in that VM's baseline. The stage may be nil.
func (s *Stage) PurgeIfFailed(err error) {
	if s == nil || err == nil {
		return
	}
	held := HeldMemory{home: s.home, names: memoryFilesUnder(s.Dir)}
	s.Discard()
	held.Release()
}

// MemoryCache returns as garbage all of the memory cache that takes space of its own.
func (h Home) MemoryCache() []Garbage {
	return append(h.flatGarbage(h.foldersIn(flatDir)), unsharedBaselines(h.baselines())...)
}

// unusedMemoryCache is the part of MemoryCache that a sweep clears.
func (h Home) unusedMemoryCache() []Garbage {
	old := slices.DeleteFunc(h.baselines(), func(dir string) bool { return !olderThan(dir, baselineRetention) })
	return append(h.flatGarbage(h.FlatImages().unusable()), unsharedBaselines(old)...)
}

func (h Home) flatGarbage(folders []string) (garbage []Garbage) {
	for _, folder := range folders {
		remove := func(context.Context) error { return ignoreNotExist(h.deleteFolder(folder)) }
		garbage = append(garbage, Garbage{Kind: "flat image of a memory", Path: folder, IsCache: true, clear: remove})
	}
	return garbage
}

// unsharedBaselines finds the files that nothing but these baselines has.
func unsharedBaselines(baselines []string) (garbage []Garbage) {
	links := linksIn(baselines)
	unshared := map[string][]string{}
	for name := range links {
		for _, path := range links.lastLinks(name, new(hostfs.Tally)) {
			baseline := filepath.Dir(path)
			unshared[baseline] = append(unshared[baseline], path)
		}
	}
	for _, baseline := range baselines {
		paths := unshared[baseline]
		if len(paths) == 0 {
			continue
		}
		remove := func(context.Context) error {
			removeLinks(paths)
			return nil
		}
		const kind = "last saved memory of a running VM"
		garbage = append(garbage, Garbage{Kind: kind, Path: baseline, IsCache: true, parts: paths, clear: remove})
	}
	return garbage
}

// abandonedLiveMemory finds the baselines and mapped images of VMs whose supervisor was killed.
func (h Home) abandonedLiveMemory() (garbage []Garbage) {
	for _, dir := range h.foldersIn(keptDir, trashDir) {
		live := LiveMemoryIn(dir)
		parts := slices.DeleteFunc([]string{live.Baseline, live.Mapped, live.mark}, func(path string) bool {
			return !pathExists(path)
		})
		if len(parts) == 0 || hostfs.Held(filepath.Join(dir, claimFile)) {
			continue
		}
		remove := func(ctx context.Context) error {
			h.removeLiveMemoryAtRest(ctx, dir)
			return nil
		}
		const kind = "memory of a VM that has ended"
		garbage = append(garbage, Garbage{Kind: kind, Path: parts[0], parts: parts, clear: remove})
	}
	return garbage
}

// staleBaselineMarks finds the marks of VMs that have gone without ending in order.
func (h Home) staleBaselineMarks() (garbage []Garbage) {
	for _, id := range entries(h.path(baselineMarksDir)) {
		if !h.hasVM(id) && !pathExists(h.path(trashDir, id)) {
			garbage = append(garbage, Garbage{Kind: "stale baseline mark", Path: h.path(baselineMarksDir, id)})
		}
	}
	return garbage
}

// removeLiveMemoryAtRest leaves alone a VM that has gone or started meanwhile.
func (h Home) removeLiveMemoryAtRest(ctx context.Context, dir string) {
	v, err := h.Load(dir)
	if err != nil {
		return
	}
	claim, err := v.claimForSweep(ctx)
	if err != nil {
		return
	}
	defer claim.Close()
	v.LiveMemory().Remove()
}
