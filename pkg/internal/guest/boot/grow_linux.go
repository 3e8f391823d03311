package boot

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

// growRoot extends the mounted root over a disk that is larger.
func growRoot() error {
	diskBlocks, rootBlocks, err := countBlocks()
	if err != nil {
		return err
	}
	if diskBlocks <= rootBlocks {
		return nil
	}
	root, err := os.Open("/")
	if err != nil {
		return err
	}
	defer root.Close()
	// Under noinit_itable the kernel would zero the new inode tables on the spot:
	// 1 GiB of writes for a disk of 64 GiB.
	if err := remountRoot("init_itable"); err != nil {
		return err
	}
	var resizeErr error
	_, _, errno := unix.Syscall(unix.SYS_IOCTL,
		root.Fd(), ext4ResizeRequest, uintptr(unsafe.Pointer(&diskBlocks)))
	if errno != 0 {
		resizeErr = errno
	}
	return errors.Join(resizeErr, remountRoot("noinit_itable"))
}

// countBlocks returns the sizes of the root disk and of the file system on it, both in the
// file system's blocks.
func countBlocks() (diskBlocks, rootBlocks uint64, err error) {
	disk, err := os.Open(rootDisk)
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
	rootBlocks = field(blocksHighOffset)<<32 | field(blocksLowOffset)
	return diskBlocks, rootBlocks, nil
}

func remountRoot(option string) error {
	root := filesystem{
		source:  rootDisk,
		target:  "/",
		kind:    "ext4",
		flags:   unix.MS_REMOUNT | unix.MS_LAZYTIME,
		options: option,
	}
	return root.mount()
}
