package openfiles

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kcmpEpollTFD has kcmp(2) compare a descriptor with an entry of an epoll.
const kcmpEpollTFD = 7

// closeTimeout is how long we wait for the close of a borrowed descriptor.
const closeTimeout = 20 * time.Millisecond

// description remembers an open file description without keeping it open. It is the only
// entry of an epoll, which the kernel removes at the last close. Its layout is that of
// struct kcmp_epoll_slot.
type description struct {
	epoll  uint32
	target uint32
	_      uint32
}

// remember returns the description behind a descriptor of another process. It fails on old
// kernels, and for files that cannot be polled. Those of a FUSE mount can.
func remember(pidfd, fd int) (*description, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	d := &description{epoll: uint32(epoll)}
	if err := d.add(pidfd, fd); err != nil {
		d.forget()
		return nil, err
	}
	return d, nil
}

func (d *description) add(pidfd, fd int) error {
	// A child of ours must not inherit the borrowed descriptor, since its exec would close it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	borrowed, err := unix.PidfdGetfd(pidfd, fd, 0)
	if err != nil {
		return err
	}
	// Closing a file of a FUSE mount waits for its writes even if the server wants no FLUSH.
	// If there are any, the close ends after our caller has gone back to serving.
	defer waitAtMost(closeTimeout, func() { _ = unix.Close(borrowed) })

	d.target = uint32(borrowed)
	if err := unix.EpollCtl(int(d.epoll), unix.EPOLL_CTL_ADD, borrowed, &unix.EpollEvent{}); err != nil {
		return err
	}
	_, err = d.compare(os.Getpid(), borrowed)
	return err
}

// isOpen reports whether anything still refers to the description.
func (d *description) isOpen() bool {
	// Any descriptor will do: only the search for the entry matters.
	_, err := d.compare(os.Getpid(), int(d.epoll))
	return !errors.Is(err, unix.ENOENT)
}

// isOpenAs reports whether a descriptor refers to the description. It waits for a process
// that is in execve.
func (d *description) isOpenAs(thread, fd int) bool {
	isSame, err := d.compare(thread, fd)
	return isSame || errors.Is(err, unix.EPERM)
}

func (d *description) compare(thread, fd int) (isSame bool, err error) {
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(thread), uintptr(os.Getpid()),
		kcmpEpollTFD, uintptr(fd), uintptr(unsafe.Pointer(d)), 0)
	if errno != 0 {
		return false, errno
	}
	return order == 0, nil
}

func (d *description) forget() {
	_ = unix.Close(int(d.epoll))
}

// waitAtMost runs work that may block, and leaves it running if it takes too long.
func waitAtMost(timeout time.Duration, work func()) {
	done := make(chan struct{})
	go func() {
		work()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}
