package fuse

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// device is the connection to the kernel. Its methods need the mount's mutex, unless they
// say otherwise.
//
// A program's requests come one right after another. Going through Go's scheduler for each
// would wake a second thread each time, which under emulation costs as much as the request.
// So a busy device is read with raw system calls, and only an idle one is in Go's poller.
type device struct {
	fd int
	// alarm is an epoll instance, which becomes readable when the device does while armed.
	alarm   *os.File
	alarmFD int
	armed   bool
	// lingering says that a goroutine is waiting for the next request, and will serve it.
	lingering bool
	closed    bool
	// buffer has the request that was read last.
	buffer []byte
}

const bufferSize = maxTransfer + 4096

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func newDevice(fd int) (*device, error) {
	alarm, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create", err)
	}
	once := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}
	err = errors.Join(unix.SetNonblock(alarm, true), unix.EpollCtl(alarm, unix.EPOLL_CTL_ADD, fd, &once))
	if err != nil {
		_ = unix.Close(alarm)
		return nil, err
	}
	return &device{fd: fd, alarm: os.NewFile(uintptr(alarm), "epoll"), alarmFD: alarm, armed: true}, nil
}

func (d *device) close() {
	d.closed = true
	_ = d.alarm.Close()
	_ = unix.Close(d.fd)
}

// awaitAlarm returns when an armed device has a request. It needs no mutex.
func (d *device) awaitAlarm() error {
	raw, err := d.alarm.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) (done bool) {
		var events [1]unix.EpollEvent
		n, err := unix.EpollWait(int(fd), events[:], 0)
		return n > 0 || errors.Is(err, unix.EINTR)
	})
}

func (d *device) setArmed(armed bool) {
	if d.armed == armed || d.closed {
		return
	}
	d.armed = armed
	event := unix.EpollEvent{Events: unix.EPOLLONESHOT}
	if armed {
		event.Events |= unix.EPOLLIN
	}
	// It cannot fail while both are open.
	_, _, _ = unix.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(d.alarmFD), unix.EPOLL_CTL_MOD,
		uintptr(d.fd), uintptr(unsafe.Pointer(&event)), 0, 0)
}

// read returns the next request, or EAGAIN. The request is valid until the next read.
func (d *device) read() (arguments, unix.Errno) {
	if d.buffer == nil {
		d.buffer = buffers.Get().(*[bufferSize]byte)[:]
	}
	n, _, errno := unix.RawSyscall(unix.SYS_READ,
		uintptr(d.fd), uintptr(unsafe.Pointer(&d.buffer[0])), uintptr(len(d.buffer)))
	if errno != 0 {
		return nil, errno
	}
	return d.buffer[:n], 0
}

// keep makes a part of the last request valid until done is called.
func (d *device) keep(data []byte) (kept []byte, done func()) {
	const worthCopying = 64 << 10
	if len(data) <= worthCopying {
		return bytes.Clone(data), func() {}
	}
	buffer := (*[bufferSize]byte)(d.buffer)
	d.buffer = nil
	return data, func() { buffers.Put(buffer) }
}

// someoneLingers lets one goroutine of the process linger at a time, since each keeps one of
// Go's processors meanwhile.
var someoneLingers atomic.Bool

// linger waits a moment for a request, and reports whether one may have come. It needs no mutex.
func (d *device) linger() bool {
	if !someoneLingers.CompareAndSwap(false, true) {
		return false
	}
	defer someoneLingers.Store(false)
	wanted := unix.PollFd{Fd: int32(d.fd), Events: unix.POLLIN}
	timeout := unix.NsecToTimespec(int64(time.Millisecond))
	n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&wanted)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return n > 0 || errno == unix.EINTR
}

// write sends a message for which the kernel never waits. data may be empty.
func (d *device) write(head, data []byte) unix.Errno {
	if d.closed {
		return unix.ENODEV
	}
	parts := [2]unix.Iovec{{Base: &head[0]}, {Base: unsafe.SliceData(data)}}
	parts[0].SetLen(len(head))
	parts[1].SetLen(len(data))
	_, _, errno := unix.RawSyscall(unix.SYS_WRITEV,
		uintptr(d.fd), uintptr(unsafe.Pointer(&parts)), uintptr(len(parts)))
	return errno
}
