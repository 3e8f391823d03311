package growfs

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Where ext4's superblock is on the disk, and where its fields are in it.
const (
	superblockOffset = 1024
	blocksLowOffset  = 0x4
	// The size of a block is 1024 shifted left by this field.
	blockShiftOffset = 0x18
	blocksHighOffset = 0x150
)

// ext4ResizeRequest is the kernel's EXT4_IOC_RESIZE_FS.
const ext4ResizeRequest = 0x40086610

// Grow extends the ext4 of a device over all of it. It is mounted at dir, with noinit_itable and flags.
func Grow(device, dir string, flags uintptr) error {
	diskBlocks, usedBlocks, err := countBlocks(device)
	if err != nil {
		return err
	}
	if diskBlocks <= usedBlocks {
		return nil
	}
	root, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	remount := func(option string) error {
		return unix.Mount(device, dir, "ext4", unix.MS_REMOUNT|flags, option)
	}
	// Under noinit_itable the kernel would zero the new inode tables on the spot:
	// 1 GiB of writes for a disk of 64 GiB.
	if err := remount("init_itable"); err != nil {
		return err
	}
	var resizeErr error
	_, _, errno := unix.Syscall(unix.SYS_IOCTL,
		root.Fd(), ext4ResizeRequest, uintptr(unsafe.Pointer(&diskBlocks)))
	if errno != 0 {
		resizeErr = errno
	}
	return errors.Join(resizeErr, remount("noinit_itable"))
}

// countBlocks returns the sizes of a disk and of the file system on it, both in the
// file system's blocks.
func countBlocks(device string) (diskBlocks, usedBlocks uint64, err error) {
	disk, err := os.Open(device)
	if err != nil {
		return 0, 0, err
	}
	defer disk.Close()
	superblock := make([]byte, 512)
	if _, err := disk.ReadAt(superblock, superblockOffset); err != nil {
		return 0, 0, err
	}
	size, err := disk.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, 0, err
	}
	field := func(at int) uint64 { return uint64(binary.LittleEndian.Uint32(superblock[at:])) }
	diskBlocks = uint64(size) >> (10 + field(blockShiftOffset))
	usedBlocks = field(blocksHighOffset)<<32 | field(blocksLowOffset)
	return diskBlocks, usedBlocks, nil
}
