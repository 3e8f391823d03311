package fuse

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/openfiles"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// maxTransfer is the most that one read or write of the kernel carries.
const maxTransfer = remotefs.MaxData

const mountFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME

// Options say how a folder appears.
type Options struct {
	Dir      string
	ReadOnly bool
	// IsFile says that Dir is a regular file, which a single file of the host is to cover.
	IsFile bool
	// UID and GID are shown as the owner of each file that has not been given another.
	UID, GID int
	// CopyDir is a folder of the guest's own disk, for open files that have no name.
	CopyDir string
}

// Mount is a mounted host folder.
type Mount struct {
	options Options
	// deviceNumber is the st_dev of its files.
	deviceNumber uint64
	// private is a second mount of the same files, attached nowhere, for the agent's own
	// calls. It is writable, and nothing is mounted in it. It is -1 before Linux 5.2.
	private int
	// background has the goroutines that use the device or the private mount.
	background sync.WaitGroup
	// ended is closed when the mount is.
	ended chan struct{}
	opens openTracker

	mu sync.Mutex
	// progress is signalled whenever something has happened that a goroutine may wait for.
	progress *sync.Cond
	device   *device
	host     hostClient
	closed   bool
	probing  bool
	// skipsOpendir says that the kernel can open folders without asking.
	skipsOpendir bool

	root *node
	// nodes are those that the kernel knows, by their ids.
	nodes map[uint64]*node
	// files are the regular files, by the host's inode numbers.
	files map[uint64]*node
	// departed are the folders that the host may have renamed, by their inode numbers.
	departed map[uint64]*node
	// kept are the files that the host keeps open.
	kept map[*node]bool
	// singleFileOpens counts the descriptors of each file that has been at the top, by inode.
	singleFileOpens map[uint64]int
	// lastID is the source of all ids. It also tells which of two things came later.
	lastID      uint64
	mountPoints mountPoints

	// holds counts the calls of Hold that are in force, and renames the requests in flight
	// that change what a path leads to. While there are any, no other request is sent.
	holds, renames int

	notices    noticeQueue
	replay     replayQueue
	burst      burst
	prefetched prefetched
	locks      lockState
	// used has the folders that have been listed or read from since the last refreshUsed.
	used map[*node]bool
	// mayHaveWriters says that the host may have files open because of the guest's writes.
	mayHaveWriters bool
	// flushes counts the calls of Flush that wait for the host.
	flushes int

	// reply and replyData are the answer to the kernel. They are empty whenever mu is free,
	// so a handler adds to them only after it has last waited.
	reply, replyData []byte
}

// New mounts over an existing folder or file. Whoever uses it waits until Resume is called.
func New(options Options) (*Mount, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: "/dev/fuse", Err: err}
	}
	settings := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,max_read=%d",
		fd, options.rootMode(), maxTransfer)
	if err := unix.Mount("mirage", options.Dir, "fuse.mirage", mountFlags, settings); err != nil {
		_ = unix.Close(fd)
		return nil, &os.PathError{Op: "mount", Path: options.Dir, Err: err}
	}
	m, err := newMount(options, fd)
	if err != nil {
		_ = unix.Close(fd)
		detach(options.Dir)
		return nil, err
	}
	if err := m.setUp(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (o Options) rootMode() uint32 {
	if o.IsFile {
		return unix.S_IFREG
	}
	return unix.S_IFDIR
}

// newMount serves the kernel's requests on fd.
func newMount(options Options, fd int) (*Mount, error) {
	device, err := newDevice(fd)
	if err != nil {
		return nil, err
	}
	root := newNode(rootID, remotefs.Attr{Mode: options.rootMode()})
	root.lookups = 1
	m := &Mount{
		options:    options,
		private:    -1,
		ended:      make(chan struct{}),
		device:     device,
		host:       newHostClient(),
		root:       root,
		nodes:      map[uint64]*node{rootID: root},
		files:      map[uint64]*node{},
		lastID:     probeID,
		departed:   map[uint64]*node{},
		prefetched: prefetched{},
		used:       map[*node]bool{},
		locks:      lockState{files: map[*node]bool{}, interrupted: map[uint64]bool{}},
		kept:       map[*node]bool{},
	}
	m.singleFileOpens = map[uint64]int{}
	m.progress = sync.NewCond(&m.mu)
	m.locks.findHolder = m.findHolder
	m.opens.scan = func() map[uint64]openfiles.Access { return openfiles.Scan(m.deviceNumber) }
	go m.serveWhenAsked()
	return m, nil
}

// setUp does what needs the mount to be served, but not the host.
func (m *Mount) setUp() error {
	dir := m.options.Dir
	if err := m.probe(); err != nil {
		return err
	}
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
		return os.NewSyscallError("statx", err)
	}
	// The default is 128 KiB, which is too little to keep the stream busy.
	readAhead := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", stat.Dev_major, stat.Dev_minor)
	_ = os.WriteFile(readAhead, []byte(strconv.Itoa(maxTransfer>>10)), 0)

	private, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		private = -1
	}
	m.mu.Lock()
	m.deviceNumber = unix.Mkdev(stat.Dev_major, stat.Dev_minor)
	m.private = private
	m.mu.Unlock()
	m.trackOpens()
	if m.options.ReadOnly {
		return m.SetReadOnly(true)
	}
	return nil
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

// Alive reports whether the kernel still sends its requests here.
func (m *Mount) Alive() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !m.closed
}

// Close unmounts the folder. Processes that still use it get errors.
func (m *Mount) Close() {
	m.mu.Lock()
	m.end()
	device := m.deviceNumber
	m.mu.Unlock()
	// Root may have unmounted it, and mounted something else there.
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, m.options.Dir, unix.AT_STATX_DONT_SYNC, 0, &stat)
	if err != nil || device == 0 || device == unix.Mkdev(stat.Dev_major, stat.Dev_minor) {
		detach(m.options.Dir)
	}
}

// end fails every request from now on. The device stays open until the mount's own goroutines
// have ended, since they may be waiting in the kernel behind such a request.
func (m *Mount) end() {
	if m.closed {
		return
	}
	m.closed = true
	close(m.ended)
	m.replaceLink(nil)
	go func() {
		m.mu.Lock()
		m.failCalls(func(*call) bool { return true }, unix.ENOTCONN)
		m.mu.Unlock()
		m.opens.close()
		m.background.Wait()
		m.mu.Lock()
		defer m.mu.Unlock()
		for _, n := range m.nodes {
			m.letGo(n)
		}
		m.device.close()
		if m.private >= 0 {
			_ = unix.Close(m.private)
		}
	}()
}

// inBackground starts a goroutine that may use the device and the private mount.
func (m *Mount) inBackground(work func()) {
	if !m.closed {
		m.background.Go(work)
	}
}

// detach removes whatever is mounted at dir, in use or not.
func detach(dir string) { _ = unix.Unmount(dir, unix.MNT_DETACH) }

// The probe is a file that exists only while probe runs.
const (
	probeName = ".mirage-probe"
	probeID   = rootID + 1
)

// probe provokes the kernel's first open, poll and flush requests, so that it learns to
// send no more. Go adds each file that it opens to epoll without letting other
// goroutines run, so the agent would wait for its own answer for ever.
func (m *Mount) probe() error {
	m.setProbing(true)
	defer m.setProbing(false)
	name := m.options.Dir
	if !m.options.IsFile {
		name = path.Join(name, probeName)
	}
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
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

func (m *Mount) setProbing(probing bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.probing = probing
}

func (m *Mount) newID() uint64 {
	m.lastID++
	return m.lastID
}
