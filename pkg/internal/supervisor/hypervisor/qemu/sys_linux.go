package qemu

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// dieWithParent has the kernel kill QEMU when its parent ends. The process group of its own
// keeps a terminal's Ctrl-C away from it.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// startOnCores starts a process that may run only on some cores, or on any if cores is
// empty. A process inherits that limit from the thread that starts it, so the caller
// must be locked to its thread.
func startOnCores(cmd *exec.Cmd, cores []int) error {
	if len(cores) == 0 {
		return cmd.Start()
	}
	const thisThread = 0
	var before, pinned unix.CPUSet
	if err := unix.SchedGetaffinity(thisThread, &before); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	for _, core := range cores {
		pinned.Set(core)
	}
	if err := unix.SchedSetaffinity(thisThread, &pinned); err != nil {
		return os.NewSyscallError("keep QEMU on one kind of core", err)
	}
	// A thread that stays pinned costs only speed.
	defer func() { _ = unix.SchedSetaffinity(thisThread, &before) }()
	return cmd.Start()
}

// setGuestCID is VHOST_VSOCK_SET_GUEST_CID.
const setGuestCID = 0x4008af60

// claimCID reserves a random vsock address. It is held for as long as the
// device stays open, here and then in QEMU, so no other VM can take it between.
func claimCID() (device *os.File, cid uint32, err error) {
	device, err = os.OpenFile(vsockDevice, os.O_RDWR, 0)
	if err != nil {
		return nil, 0, err
	}
	for {
		candidate := wire.PrivateCID + 1 + rand.Uint64N(math.MaxInt32-wire.PrivateCID)
		_, _, errno := unix.Syscall(
			unix.SYS_IOCTL, device.Fd(), setGuestCID, uintptr(unsafe.Pointer(&candidate)))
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

// readProcess fills data from another process's memory.
func readProcess(pid int, address uint64, data []byte) error {
	local := []unix.Iovec{{Base: &data[0]}}
	local[0].SetLen(len(data))
	remote := []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}
	n, err := unix.ProcessVMReadv(pid, local, remote, 0)
	if err == nil && n < len(data) {
		err = unix.EFAULT
	}
	return os.NewSyscallError("process_vm_readv", err)
}

// shrinkPipe makes an empty pipe as small as it can be, and returns how much it then holds.
func shrinkPipe(pipe *os.File) (capacity int, err error) {
	err = withDescriptor(pipe, func(fd int) (err error) {
		capacity, err = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, 1)
		return os.NewSyscallError("fcntl", err)
	})
	return capacity, err
}

// awaitData waits until a pipe has something in it, and reads none of that.
func awaitData(pipe *os.File) error {
	conn, err := pipe.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Read(func(fd uintptr) bool {
		pending, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
		return pending > 0
	})
}

// readPending returns what a pipe has in it now, whatever its deadline.
func readPending(pipe *os.File) (data []byte, err error) {
	err = withDescriptor(pipe, func(fd int) error {
		pending, err := unix.IoctlGetInt(fd, unix.TIOCINQ)
		if err != nil || pending == 0 {
			return os.NewSyscallError("ioctl", err)
		}
		data = make([]byte, pending)
		_, err = unix.Read(fd, data)
		return os.NewSyscallError("read", err)
	})
	return data, err
}

// withDescriptor leaves the file as it is, where Fd would make it blocking.
func withDescriptor(file *os.File, use func(fd int) error) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	controlErr := conn.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(controlErr, useErr)
}
