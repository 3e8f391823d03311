package fake

import (
	"compress/gzip"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// openAttached opens the disks of a helper, while the guest can still reach the host's files.
func openAttached(disks []hypervisor.Disk) ([]*os.File, error) {
	var attached []*os.File
	for _, disk := range disks[1:] {
		if disk.ReadOnly || disk.Serial != "" {
			continue
		}
		file, err := os.Open(disk.Path)
		if err != nil {
			return nil, err
		}
		attached = append(attached, file)
	}
	return attached, nil
}

// MountAttached unpacks a disk into memory.
func (s *system) MountAttached(index int, dir string) (unclean bool, err error) {
	archive, err := gzip.NewReader(s.attached[index])
	if err != nil {
		return false, err
	}
	archive.Multistream(false)
	if err := unix.Mount("none", dir, "tmpfs", 0, "mode=755"); err != nil {
		return false, err
	}
	// Files of two disks would pass for one if they had the same ctime, whose clock is coarse.
	time.Sleep(20 * time.Millisecond)
	if err := unpack(archive, dir); err != nil {
		return false, err
	}
	return false, unix.Mount("", dir, "", unix.MS_REMOUNT|agent.AttachedMountFlags, "")
}
