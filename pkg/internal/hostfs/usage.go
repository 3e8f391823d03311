package hostfs

import (
	"io/fs"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Meter adds up the blocks that files really take: holes are free, and a file
// with several links counts where it is met first. The zero value is ready.
type Meter struct {
	seen map[inode]bool
}

type inode struct{ device, number uint64 }

// Add returns the bytes under root that no earlier call has counted.
func (m *Meter) Add(root string) (total int64) {
	if m.seen == nil {
		m.seen = map[inode]bool{}
	}
	walkFiles(root, func(stat *syscall.Stat_t) {
		if id := (inode{uint64(stat.Dev), stat.Ino}); !m.seen[id] { //nolint:unconvert // narrower on macOS
			m.seen[id] = true
			total += stat.Blocks * 512
		}
	})
	return total
}

// Exclusive returns the bytes that deleting the roots would free: those of the files
// with no link outside them.
func Exclusive(roots ...string) (total int64) {
	met := map[uint64]int{}
	for _, root := range roots {
		walkFiles(root, func(stat *syscall.Stat_t) {
			if met[stat.Ino]++; met[stat.Ino] == int(stat.Nlink) {
				total += stat.Blocks * 512
			}
		})
	}
	return total
}

// walkFiles passes over what vanishes or cannot be read.
func walkFiles(root string, visit func(*syscall.Stat_t)) {
	_ = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				visit(info.Sys().(*syscall.Stat_t))
			}
		}
		return nil
	})
}

// Free returns the bytes that can still be written to the file system of path.
func Free(path string) (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(path, &stat)
	return int64(stat.Bavail) * int64(stat.Bsize), err //nolint:unconvert // narrower on macOS
}
