package stage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/growfs"
	"github.com/mirage/mirage/pkg/internal/guest/mapper"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// The kernel's FIFREEZE and FITHAW.
const (
	freezeRequest = 0xc0045877
	thawRequest   = 0xc0045878
)

// diskFlags keep a step that only reads a file from adding to its layer.
const diskFlags = unix.MS_NOATIME

// mountOptions keep a mount from filling a sparse disk, and a damaged one from stopping the kernel.
var mountOptions = map[diskmap.Kind]string{
	diskmap.Ext4:  "noinit_itable,no_prefetch_block_bitmaps,errors=remount-ro",
	diskmap.XFS:   "nouuid",
	diskmap.Btrfs: "skip_balance",
}

// MountDisk mounts the builder's attached disk with that index at its wire.DiskRoot.
func MountDisk(index int, disk wire.StageDisk) error {
	// The builder's own root and its modules come first.
	device := fmt.Sprintf("/dev/vd%c", 'c'+index)
	root := wire.DiskRoot(index)
	if err := os.MkdirAll(root, 0o755); err != nil {
		return err
	}
	file, err := os.Open(device)
	if err != nil {
		return err
	}
	defer file.Close()
	// A builder is forked from a memory that was saved with a blank disk in this place.
	if err := unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return fmt.Errorf("dropping the disk's cache: %w", err)
	}

	flags := uintptr(diskFlags)
	if disk.Use == wire.AsSource {
		flags |= unix.MS_RDONLY
	}
	if disk.BootsItself {
		return mountSystemRoot(file, root, flags)
	}
	options := mountOptions[diskmap.Ext4]
	if disk.Use == wire.AsCache {
		options += ",discard" // so that what a step deletes is freed on the host
	}
	if err := unix.Mount(device, root, "ext4", flags, options); err != nil {
		return errdefs.New(api.CodeCorrupt, "the file system of an image or a cache is damaged: %w", err).
			WithHint("Clear the build cache with `mirage prune` (host_prune), or pull the image again.")
	}
	if disk.Use == wire.AsStage {
		return growfs.Grow(device, root, flags)
	}
	return nil
}

// mountSystemRoot mounts the first partition or logical volume that has a Linux system.
func mountSystemRoot(disk *os.File, root string, flags uintptr) error {
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for _, volume := range diskmap.ReadLayout(disk, size).Volumes {
		options, canBeRoot := mountOptions[volume.Kind]
		if volume.Err != nil || !canBeRoot {
			continue
		}
		device, err := mapper.Map(disk.Name(), volume)
		if err != nil {
			return err
		}
		if unix.Mount(device.Path, root, string(volume.Kind), flags, options) == nil {
			if top, found := findSystem(root); found {
				return unix.Mount(top, root, "", unix.MS_BIND, "")
			}
			err = unix.Unmount(root, 0)
		}
		if err := errors.Join(err, device.Remove()); err != nil {
			return err
		}
	}
	return errdefs.New(api.CodeUnsupported, "no ext4, XFS or btrfs on that disk has an /etc/os-release").
		WithHint("Start from a container image, or from a Linux system that is not encrypted.")
}

// findSystem looks at the top of a file system, and in the btrfs subvolumes that distributions use.
func findSystem(root string) (top string, found bool) {
	for _, name := range []string{".", "root", "@", "@rootfs"} {
		top = filepath.Join(root, name)
		if _, err := os.Lstat(filepath.Join(top, "etc/os-release")); err == nil {
			return top, true
		}
	}
	return "", false
}

// SetFrozen writes out the stage and holds all its writes, or lets them go on. The disk of a frozen
// file system is as clean as if that were unmounted.
func SetFrozen(frozen bool) error {
	root, err := os.Open(wire.DiskRoot(0))
	if err != nil {
		return err
	}
	defer root.Close()
	if !frozen {
		return unix.IoctlSetInt(int(root.Fd()), thawRequest, 0)
	}
	// A freeze does not report that file content was lost, as it is when the host's disk is full.
	if err := unix.Syncfs(int(root.Fd())); err != nil {
		return errdefs.New(api.CodeNoSpace, "the step's files could not all be stored: %w", err).
			WithHint("See whether the host's disk is full, with `mirage df` (host_usage).")
	}
	return unix.IoctlSetInt(int(root.Fd()), freezeRequest, 0)
}

// UnmountDisk fails unless all that was written to the disk has been stored.
func UnmountDisk(index int) error {
	root, err := os.Open(wire.DiskRoot(index))
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Syncfs(int(root.Fd())), root.Close()); err != nil {
		return err
	}
	return unix.Unmount(wire.DiskRoot(index), 0)
}
