package scrub

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

const mountPoint = "/run/mirage/disk"

// mountOptions keep a mount from doing work of its own, such as filling a sparse disk.
var mountOptions = map[diskmap.Kind]string{
	diskmap.Ext4:  "noinit_itable,nodiscard",
	diskmap.XFS:   "nouuid",
	diskmap.Btrfs: "subvolid=5,skip_balance,nodiscard",
}

const mountFlags = unix.MS_NOATIME | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSUID

type fileSystem struct {
	device string
	kind   diskmap.Kind
	// disk is the whole disk that it lies on.
	disk *os.File
}

// whileMounted mounts the file system at mountPoint for the call of use. ext4 and FAT stay
// read-only until makeWritable, so that a disk with nothing to remove keeps its digest. XFS and
// btrfs finish their deletions only when they are writable.
func (fs fileSystem) whileMounted(use func() error) error {
	if err := os.MkdirAll(mountPoint, 0o700); err != nil {
		return err
	}
	flags := uintptr(mountFlags)
	if fs.kind == diskmap.Ext4 || fs.kind == diskmap.FAT {
		flags |= unix.MS_RDONLY
	}
	if err := fs.mount(flags); err != nil {
		return opaqueError{fmt.Errorf(
			"its %s is damaged, or too new for Mirage's kernel (%w)", fs.kind, err)}
	}
	useErr := use()
	if err := unix.Unmount(mountPoint, 0); err != nil {
		return fmt.Errorf("unmounting: %w", err)
	}
	// The file system's writes bypass the cache of the whole disk, which may now be stale.
	if err := unix.IoctlSetInt(int(fs.disk.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return fmt.Errorf("dropping the disk's cache: %w", err)
	}
	return useErr
}

func (fs fileSystem) makeWritable() error {
	var stat unix.Statfs_t
	if err := unix.Statfs(mountPoint, &stat); err != nil {
		return err
	}
	if stat.Flags&unix.ST_RDONLY == 0 {
		return nil
	}
	return fs.mount(mountFlags | unix.MS_REMOUNT)
}

func (fs fileSystem) mount(flags uintptr) error {
	return unix.Mount(fs.device, mountPoint, string(fs.kind), flags, mountOptions[fs.kind])
}

// The helper's fourth disk, if it has one, is that of the image which the third was built on.
const (
	baseDiskPath   = "/dev/vdd"
	baseMountPoint = "/run/mirage/base"
)

func mountBase() error {
	if err := os.MkdirAll(baseMountPoint, 0o700); err != nil {
		return err
	}
	const kind = diskmap.Ext4
	err := unix.Mount(baseDiskPath, baseMountPoint, string(kind), mountFlags|unix.MS_RDONLY, mountOptions[kind])
	if err != nil {
		return fmt.Errorf("mounting the base image: %w", err)
	}
	return nil
}

// unmountBase has nothing to lose by a failure, since the mount is read-only.
func unmountBase() { _ = unix.Unmount(baseMountPoint, 0) }
