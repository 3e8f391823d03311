package openfiles

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// unarmedDelay is how soon an alarm that could not be armed again rings anyway.
const unarmedDelay = 100 * time.Millisecond

// Alarm tells that a file was opened on a file system. Once it has rung, opens cost nothing
// until it is armed again.
//
// It never reads an event. That would open the file, and closing a file of a FUSE mount
// waits for its writes. It drops the whole fanotify group instead, and later makes a new one.
type Alarm struct {
	newGroup func() (*os.File, error)
	rings    chan struct{}
	closed   chan struct{}

	mu       sync.Mutex
	group    *os.File // nil unless armed
	isClosed bool
}

// NewAlarm returns an armed alarm for the file system of rootFD, which may be an O_PATH
// descriptor and must stay open until Close.
//
// The kernel checks the permission to read rootFD, for which it may send a GETATTR.
func NewAlarm(rootFD int) (*Alarm, error) {
	return newAlarm(func() (*os.File, error) { return markFileSystem(rootFD) })
}

func newAlarm(newGroup func() (*os.File, error)) (*Alarm, error) {
	a := &Alarm{newGroup: newGroup, rings: make(chan struct{}, 1), closed: make(chan struct{})}
	if err := a.arm(); err != nil {
		return nil, err
	}
	return a, nil
}

func markFileSystem(rootFD int) (*os.File, error) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_NOTIF|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	if err != nil {
		return nil, os.NewSyscallError("fanotify_init", err)
	}
	const flags = unix.FAN_MARK_ADD | unix.FAN_MARK_FILESYSTEM
	err = unix.FanotifyMark(fd, flags, unix.FAN_OPEN|unix.FAN_OPEN_EXEC, unix.AT_FDCWD, ownPath(rootFD))
	if err != nil {
		_ = unix.Close(fd)
		return nil, os.NewSyscallError("fanotify_mark", err)
	}
	return os.NewFile(uintptr(fd), "fanotify"), nil
}

// Wait returns once for each time that the alarm rings. It fails after Close.
func (a *Alarm) Wait() error {
	select {
	case <-a.rings:
	case <-a.closed:
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isClosed {
		return os.ErrClosed
	}
	return nil
}

// HasRung reports whether a file was opened since the alarm was last armed. It does not wait.
func (a *Alarm) HasRung() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.group == nil || isReadable(a.group)
}

// Rearm arms an alarm that has rung. Like NewAlarm, it may cause a GETATTR. If the kernel
// refuses, the alarm counts as rung, so no open is missed.
func (a *Alarm) Rearm() {
	if !a.HasRung() {
		return
	}
	if err := a.arm(); err != nil {
		time.AfterFunc(unarmedDelay, a.ring)
	}
}

// Close ends the alarm.
func (a *Alarm) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isClosed {
		return
	}
	a.isClosed = true
	close(a.closed)
	if a.group != nil {
		// Its events keep the mount busy, so they must be gone before an unmount.
		_ = a.group.Close()
		a.group = nil
	}
}

func (a *Alarm) arm() error {
	group, err := a.newGroup()
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.isClosed {
		return group.Close()
	}
	// An earlier group has an event, so its own listener will close it.
	a.group = group
	go a.listen(group)
	return nil
}

func (a *Alarm) listen(group *os.File) {
	// Closing a group takes milliseconds, so it comes after the ring.
	defer group.Close()
	_ = waitReadable(group)
	a.mu.Lock()
	if a.group == group {
		a.group = nil
	}
	a.mu.Unlock()
	a.ring()
}

func (a *Alarm) ring() {
	signal(a.rings)
}

// signal leaves a token in a channel that has room for one.
func signal(tokens chan<- struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
	}
}
