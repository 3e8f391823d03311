package qemu

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/wire"
)

// dieWithParent also keeps a terminal's Ctrl-C away from QEMU.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// setGuestCID is VHOST_VSOCK_SET_GUEST_CID.
const setGuestCID = 0x4008af60

// claimCID reserves a random vsock address. It is held for as long as the
// device stays open, here and then in QEMU, so no other VM can take it between.
func claimCID() (device *os.File, cid uint32, err error) {
	if device, err = os.OpenFile(vsockDevice, os.O_RDWR, 0); err != nil {
		return nil, 0, err
	}
	for {
		candidate := wire.PrivateCID + 1 + rand.Uint64N(math.MaxInt32-wire.PrivateCID)
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), setGuestCID, uintptr(unsafe.Pointer(&candidate)))
		if errno == 0 {
			return device, uint32(candidate), nil
		}
		if errno != unix.EADDRINUSE {
			return nil, 0, errors.Join(os.NewSyscallError("claim a vsock address", errno), device.Close())
		}
	}
}

// cacheRange reads part of a file into the page cache, in pages as large as the
// file system allows. A failure costs only time later.
func cacheRange(file *os.File, offset int64, length int) {
	mapping, err := unix.Mmap(int(file.Fd()), offset, length, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return
	}
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(mapping, unix.MADV_POPULATE_READ)
	_ = unix.Munmap(mapping)
}

func newMemoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
