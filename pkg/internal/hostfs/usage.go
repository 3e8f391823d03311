package hostfs

import (
	"io/fs"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/byterange"
)

// Meter adds up the blocks that files really take: holes are free, and what several links
// or clones share counts where it is met first. The zero value is ready.
type Meter struct {
	seen map[inode]bool
	// cloned holds, for each device, where the data of the clones met so far is.
	cloned map[uint64]byterange.Set
}

type inode struct{ device, number uint64 }

// Add returns the bytes under root that no earlier call has counted.
func (m *Meter) Add(root string) (total int64) {
	if m.seen == nil {
		m.seen = map[inode]bool{}
		m.cloned = map[uint64]byterange.Set{}
	}
	walkFiles(root, func(path string, stat *syscall.Stat_t) {
		id := inode{device: uint64(stat.Dev), number: stat.Ino} //nolint:unconvert // narrower on macOS
		if !m.seen[id] {
			m.seen[id] = true
			total += m.addFile(path, stat, id.device)
		}
	})
	return total
}

// addFile returns the bytes of a file that have not been counted for one of its clones. The
// private size will not do, since it leaves out what two clones share for both of them.
func (m *Meter) addFile(path string, stat *syscall.Stat_t, device uint64) int64 {
	size := allocatedBytes(stat)
	if privateBytes(path, stat) == size {
		return size
	}
	ranges, err := deviceRanges(path)
	if err != nil {
		return size
	}
	for _, counted := range ranges.Intersect(m.cloned[device]) {
		size -= counted.Len()
	}
	m.cloned[device] = byterange.Union(m.cloned[device], ranges)
	return max(size, 0)
}

// Exclusive returns the bytes that deleting the roots would free: those of the files
// with no link outside them. It leaves out what a file shares with a clone, even with one
// under the roots, so on a Mac more may be freed.
func Exclusive(roots ...string) int64 { return new(Tally).Add(roots...) }

// Tally is Exclusive for deletions that follow one another. The zero value is ready.
type Tally struct {
	paths map[string]bool
	// links has, by inode, how many of the paths lead to it.
	links map[uint64]int
}

// Add returns the bytes that deleting the roots would free, after those of earlier calls.
func (t *Tally) Add(roots ...string) (total int64) {
	if t.paths == nil {
		t.paths = map[string]bool{}
		t.links = map[uint64]int{}
	}
	for _, root := range roots {
		walkFiles(root, func(path string, stat *syscall.Stat_t) {
			if t.paths[path] {
				return
			}
			t.paths[path] = true
			t.links[stat.Ino]++
			if t.links[stat.Ino] == int(stat.Nlink) {
				total += privateBytes(path, stat)
			}
		})
	}
	return total
}

// Has reports whether the file at path was under one of the roots.
func (t *Tally) Has(path string) bool { return t.paths[path] }

// HasLinkTo reports whether any link to the file at path was under one of the roots.
func (t *Tally) HasLinkTo(path string) bool {
	var stat syscall.Stat_t
	return syscall.Lstat(path, &stat) == nil && t.links[stat.Ino] > 0
}

// LinksLeft returns how many links the file at path has outside the roots. A missing file has none.
func (t *Tally) LinksLeft(path string) int {
	var stat syscall.Stat_t
	if syscall.Lstat(path, &stat) != nil {
		return 0
	}
	return int(stat.Nlink) - t.links[stat.Ino]
}

// walkFiles passes over what vanishes or cannot be read.
func walkFiles(root string, visit func(path string, stat *syscall.Stat_t)) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				visit(path, info.Sys().(*syscall.Stat_t))
			}
		}
		return nil
	})
}

// Free returns the bytes that can still be written to the file system of path.
func Free(path string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return 0, err
	}
	return int64(stat.Bavail) * int64(stat.Bsize), nil //nolint:unconvert // narrower on macOS
}
