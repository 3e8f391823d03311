package hostfs

import (
	"golang.org/x/sys/unix"
)

// HasRoom reports whether the file system of an open file can take size more bytes, and still
// have 2% of its space free, or 512 MiB if that is less.
func HasRoom(fd int, size int64) (bool, error) {
	const maxReserve = 512 << 20
	var disk unix.Statfs_t
	if err := unix.Fstatfs(fd, &disk); err != nil {
		return false, err
	}
	free := disk.Bavail * uint64(disk.Bsize)
	total := disk.Blocks * uint64(disk.Bsize)
	return total == 0 || uint64(size)+min(total/50, maxReserve) <= free, nil
}
