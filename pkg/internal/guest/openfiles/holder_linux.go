package openfiles

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// checkTimeout is how long IsAlive waits for a process that may be waiting for its caller.
	checkTimeout = time.Second
	// The kernel reports a close just before it takes effect. So after an event we look
	// again, first after firstRecheck and then ever more slowly, down to slowRecheck.
	firstRecheck = time.Millisecond
	slowRecheck  = 2 * time.Second
)

// LockKind says which system call takes a lock.
type LockKind uint8

const (
	// Flock is a lock of flock(2).
	Flock LockKind = iota
	// Record is a lock of fcntl(2): a POSIX lock or an open file description (OFD) lock.
	Record
)

// Holder is whoever holds a file lock. It lives as long as the kernel would keep the lock,
// except that a POSIX lock outlives the close of the process's other descriptors of the file.
type Holder struct {
	file    fileID
	pid, fd int
	isPOSIX bool
	// process is a pidfd. It is nil unless the lock is a POSIX lock and the kernel has pidfds.
	process *os.File
	// description is nil if the kernel cannot tell it from others of the same file.
	description *description

	ended       chan struct{}
	endOnce     sync.Once
	releaseOnce sync.Once
}

// FindHolder returns the holder of the lock that a thread is asking for. The thread must
// still be waiting for the answer. The caller must call Release.
func FindHolder(thread int, kind LockKind, device, inode uint64) (*Holder, error) {
	pid, err := processOf(thread)
	if err != nil {
		return nil, fmt.Errorf("thread %d: %w", thread, unix.ESRCH)
	}
	h := &Holder{file: fileID{device, inode}, pid: pid, ended: make(chan struct{})}
	isCertain := true
	call, isKnown := readLockCall(thread)
	if isKnown && h.file.isOpenAs(thread, call.fd) {
		h.fd = call.fd
		h.isPOSIX = kind == Record && !call.isOFD()
	} else {
		// Where we must guess, the lock lasts too long rather than too short.
		fds := h.file.descriptorsIn(thread)
		if len(fds) == 0 {
			return nil, fmt.Errorf("thread %d does not have inode %d open: %w", thread, inode, unix.EBADF)
		}
		h.fd = fds[0]
		isCertain = len(fds) == 1
	}
	// Neither opening nor closing with O_PATH reaches the file system.
	pathFD, err := unix.Open(descriptorPath(thread, h.fd), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("open", err)
	}
	if isCertain {
		h.attach()
	}
	go h.watch(pathFD)
	return h, nil
}

// attach sets description and process, as far as the kernel allows.
func (h *Holder) attach() {
	pidfd, err := unix.PidfdOpen(h.pid, 0)
	if err != nil {
		return
	}
	h.description, _ = remember(pidfd, h.fd)
	if !h.isPOSIX || unix.SetNonblock(pidfd, true) != nil {
		_ = unix.Close(pidfd)
		return
	}
	h.process = os.NewFile(uintptr(pidfd), "pidfd")
	go func() {
		if err := waitReadable(h.process); err == nil {
			h.end()
		}
	}()
}

// IsAlive reports whether the lock still stands. Once false, it stays false.
func (h *Holder) IsAlive() bool {
	if h.hasEnded() {
		return false
	}
	if h.description != nil && !h.isPOSIX {
		h.check()
	} else {
		// This looks into other processes. One that is stuck in execve still has its locks.
		waitAtMost(checkTimeout, h.check)
	}
	return !h.hasEnded()
}

// Ended returns a channel that is closed when the holder has ended or is released.
func (h *Holder) Ended() <-chan struct{} {
	return h.ended
}

// Release ends the holder and frees what it uses.
func (h *Holder) Release() {
	h.end()
	h.releaseOnce.Do(func() {
		if h.description != nil {
			h.description.forget()
		}
		if h.process != nil {
			_ = h.process.Close()
		}
	})
}

func (h *Holder) end() {
	h.endOnce.Do(func() { close(h.ended) })
}

func (h *Holder) hasEnded() bool {
	select {
	case <-h.ended:
		return true
	default:
		return false
	}
}

func (h *Holder) check() {
	if !h.holdsLock() {
		h.end()
	}
}

func (h *Holder) holdsLock() bool {
	switch {
	case h.isPOSIX:
		if h.process != nil && isReadable(h.process) {
			return false
		}
		// The first thread may have ended before the others.
		return h.hasDescriptor(h.pid) ||
			slices.ContainsFunc(listNumbers(procPath(h.pid, "task")), h.hasDescriptor)
	case h.description != nil:
		return h.description.isOpen()
	default:
		return h.hasDescriptor(h.pid) || Scan(h.file.device)[h.file.inode] != 0
	}
}

// hasDescriptor reports whether a thread still has the descriptor that took the lock.
func (h *Holder) hasDescriptor(thread int) bool {
	if h.description == nil {
		return h.file.isOpenAs(thread, h.fd)
	}
	return h.description.isOpenAs(thread, h.fd)
}

// watch checks the holder after each close of its file, until it ends. It closes pathFD.
func (h *Holder) watch(pathFD int) {
	closed := make(chan struct{}, 1)
	watch, err := closes.add(ownPath(pathFD), closed)
	_ = unix.Close(pathFD)
	if err == nil {
		defer closes.remove(watch, closed)
	}
	// A close may have begun before the watch did.
	delay := firstRecheck
	for {
		select {
		case <-h.ended:
			return
		case <-closed:
			delay = firstRecheck
		case <-time.After(delay):
			delay = min(4*delay, slowRecheck)
		}
		h.check()
	}
}
