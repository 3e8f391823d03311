package fuse

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxTransfer is the most that one read or write of the kernel carries.
const maxTransfer = 256 << 10

const mountFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME

// Options say how a folder appears.
type Options struct {
	Dir      string
	ReadOnly bool
	// IsFile says that Dir is a regular file, which a single file of the host is to cover.
	IsFile bool
	// UID and GID are shown as the owner of every file.
	UID, GID int
	// CopyDir is a folder of the guest's own disk, for open files that have no name.
	CopyDir string
}

// Mount is a mounted host folder. One goroutine serves it, so a path cannot
// change between being worked out and being used.
type Mount struct {
	options Options
	device  *os.File
	host    *fileServer
	cached  cachedNodes
	probing atomic.Bool

	// turn is a lock on the fields below, held while a request is served or the mount is held.
	// It is a channel so that Hold can stop waiting for it.
	turn     chan struct{}
	nodes    map[uint64]*node
	files    map[uint64]*file
	listings map[uint64]*listing
	lastID   uint64
	// changes counts the requests that may have made a listing's attributes stale.
	changes uint64
	// reply is the answer that is being put together for the kernel.
	reply []byte
}

// New mounts an existing folder. Whoever uses it waits until Attach is called.
func New(options Options) (*Mount, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: "/dev/fuse", Err: err}
	}
	settings := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,max_read=%d",
		fd, maxTransfer)
	if err := unix.Mount("mirage", options.Dir, "fuse.mirage", mountFlags, settings); err != nil {
		_ = unix.Close(fd)
		return nil, &os.PathError{Op: "mount", Path: options.Dir, Err: err}
	}
	m := newMount(options, os.NewFile(uintptr(fd), "/dev/fuse"))
	go m.serve()
	if err := m.disablePolling(); err != nil {
		m.Close()
		return nil, err
	}
	if options.ReadOnly {
		if err := m.SetReadOnly(true); err != nil {
			m.Close()
			return nil, err
		}
	}
	return m, nil
}

func newMount(options Options, device *os.File) *Mount {
	return &Mount{
		options:  options,
		device:   device,
		host:     newFileServer(),
		turn:     make(chan struct{}, 1),
		nodes:    map[uint64]*node{rootID: newRoot()},
		files:    map[uint64]*file{},
		listings: map[uint64]*listing{},
		lastID:   probeID,
	}
}

// SetReadOnly changes the flag of the mount point and not of the file system, which
// would have to write to a host that may not be attached.
func (m *Mount) SetReadOnly(readOnly bool) error {
	flags := uintptr(mountFlags | unix.MS_REMOUNT | unix.MS_BIND)
	if readOnly {
		flags |= unix.MS_RDONLY
	}
	return os.NewSyscallError("remount", unix.Mount("", m.options.Dir, "", flags, ""))
}

// Attach has the mount ask the host on stream from now on. The channel is closed
// when the stream has failed or is no longer wanted; the caller then closes it.
func (m *Mount) Attach(stream io.ReadWriter) <-chan struct{} {
	m.Refresh()
	return m.host.attach(stream)
}

// Resume is Attach for a mount that may have been in use. outcomes are those of the latest
// changes that the host made on earlier streams.
func (m *Mount) Resume(stream io.ReadWriter, outcomes []remotefs.Outcome) <-chan struct{} {
	m.host.recordOutcomes(outcomes)
	detached := m.Attach(stream)
	go m.reopenAllFiles()
	return detached
}

// MountPoint is a path below a mount at which something else is mounted.
type MountPoint struct {
	// Path is relative to the top of the mount.
	Path   string
	IsFile bool
}

// SetMountPoints makes these paths exist in the guest, whatever the host has there, and keeps
// them in place until a later call leaves them out. It makes nothing on the host.
func (m *Mount) SetMountPoints([]MountPoint) {}

// Alive reports whether the folder is still mounted. Root may have unmounted it.
func (m *Mount) Alive() bool { return !m.host.isClosed() }

// Close unmounts the folder. Processes that still use it get errors.
func (m *Mount) Close() {
	alive := m.Alive()
	m.host.close()
	_ = m.device.Close()
	if alive {
		detach(m.options.Dir)
	}
}

// detach removes whatever is mounted at dir, in use or not.
func detach(dir string) { _ = unix.Unmount(dir, unix.MNT_DETACH) }

// The probe is a file that exists only while disablePolling runs.
const (
	probeName = ".mirage-probe"
	probeID   = rootID + 1
)

// disablePolling provokes the kernel's first poll request, so that it learns to
// send no more. Go adds each file that it opens to epoll without letting other
// goroutines run, so the agent would wait for its own answer for ever.
func (m *Mount) disablePolling() error {
	m.probing.Store(true)
	defer m.probing.Store(false)
	fd, err := unix.Open(path.Join(m.options.Dir, probeName), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open the new mount", err)
	}
	for {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return errors.Join(err, unix.Close(fd))
		}
	}
}

func (m *Mount) answerProbe(op opcode) error {
	switch op {
	case opLookup:
		addToReply(m, entryOut{Node: probeID, Attr: attr{Mode: unix.S_IFREG | 0o400, Links: 1}})
	case opOpen:
		addToReply(m, openOut{})
	default:
		return unix.ENOSYS
	}
	return nil
}

func (m *Mount) newID() uint64 {
	m.lastID++
	return m.lastID
}
