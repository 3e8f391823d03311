package fuse

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxTransfer is the most that one read or write of the kernel carries.
const maxTransfer = 256 << 10

const mountFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOATIME

// Options say how a folder appears.
type Options struct {
	Dir      string
	ReadOnly bool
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
	host    *host
	cached  cachedNodes
	probing atomic.Bool

	// turn is full while a request is served or the mount is held. It guards what follows.
	turn     chan struct{}
	nodes    map[uint64]*node
	files    map[uint64]*file
	listings map[uint64]*listing
	lastID   uint64
	// changes counts the requests that may have made a listing's attributes stale.
	changes uint64
	reply   []byte
}

// New mounts an existing folder. Whoever uses it waits until Attach is called.
func New(options Options) (*Mount, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: "/dev/fuse", Err: err}
	}
	settings := fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,max_read=%d", fd, maxTransfer)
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
		if err := m.setReadOnly(true); err != nil {
			m.Close()
			return nil, err
		}
	}
	return m, nil
}

func newMount(options Options, device *os.File) *Mount {
	return &Mount{
		options: options, device: device, host: newHost(), turn: make(chan struct{}, 1), lastID: probeID,
		nodes: map[uint64]*node{rootID: newRoot()}, files: map[uint64]*file{}, listings: map[uint64]*listing{},
	}
}

// setReadOnly changes the flag of the mount point and not of the file system, which
// would have to write to a host that may not be attached.
func (m *Mount) setReadOnly(readOnly bool) error {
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
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	}
	return errors.Join(err, unix.Close(fd))
}

func (m *Mount) answerProbe(op opcode) error {
	switch op {
	case opLookup:
		put(m, entryOut{Node: probeID, Attr: attr{Mode: unix.S_IFREG | 0o400, Links: 1}})
	case opOpen:
		put(m, openOut{})
	default:
		return unix.ENOSYS
	}
	return nil
}

func (m *Mount) serve() {
	defer m.closeLocalFiles()
	defer m.host.close()
	buffer := make([]byte, maxTransfer+4096)
	for {
		n, err := m.device.Read(buffer)
		if errors.Is(err, unix.ENOENT) {
			continue // the request was interrupted
		}
		if err != nil {
			return
		}
		args := arguments(buffer[:n])
		m.turn <- struct{}{}
		m.handle(take[inHeader](&args), args)
		<-m.turn
	}
}

func (m *Mount) handle(header inHeader, args arguments) {
	switch header.Opcode {
	case opForget:
		m.forget(forgetOne{header.Node, take[uint64](&args)})
	case opBatchForget:
		for take[uint64](&args); len(args) > 0; {
			m.forget(take[forgetOne](&args))
		}
	case opInterrupt: // The request that it is about has been answered already.
	default:
		out := outHeader{Unique: header.Unique}
		m.reply = append(m.reply[:0], bytesOf(&out)...)
		if err := m.answer(header, args); err != nil {
			errno, ok := errors.AsType[unix.Errno](err)
			if !ok {
				errno = unix.EIO
			}
			out.Error, m.reply = -int32(errno), m.reply[:len(bytesOf(&out))]
		}
		out.Length = uint32(len(m.reply))
		copy(m.reply, bytesOf(&out))
		_, _ = m.device.Write(m.reply) // It fails if the asker has been killed.
	}
}

// put adds a structure to the reply.
func put[T any](m *Mount, value T) { m.reply = append(m.reply, bytesOf(&value)...) }

func (m *Mount) answer(header inHeader, args arguments) error {
	if header.Node == probeID || header.Opcode == opLookup && m.probing.Load() && string(args) == probeName+"\x00" {
		return m.answerProbe(header.Opcode)
	}
	if header.Opcode == opInit {
		const wanted = initAsyncRead | initAtomicTrunc | initBigWrites | initAutoInvalData | initReaddirplus | initMaxPages
		offer := take[initIn](&args)
		put(m, initOut{
			Major: protocolMajor, Minor: protocolMinor, MaxReadahead: offer.MaxReadahead, Flags: offer.Flags & wanted,
			MaxWrite: maxTransfer, MaxPages: uint16(maxTransfer / os.Getpagesize()), TimeGranularity: 1,
		})
		return nil
	}
	n, known := m.nodes[header.Node]
	if !known {
		return unix.ESTALE
	}
	return m.dispatch(header.Opcode, n, &args)
}

func (m *Mount) dispatch(op opcode, n *node, args *arguments) error {
	switch op {
	case opLookup:
		return m.lookup(n, args.name())
	case opGetattr:
		return m.getattr(n)
	case opSetattr:
		return m.setattr(n, take[setattrIn](args))
	case opReadlink:
		return m.readlink(n)
	case opSymlink:
		return m.symlink(n, args.name(), args.name())
	case opMknod:
		return m.mknod(n, take[mknodIn](args).Mode, args.name())
	case opMkdir:
		return m.mkdir(n, take[mkdirIn](args).Mode, args.name())
	case opUnlink, opRmdir:
		return m.remove(n, args.name(), op)
	case opRename:
		return m.rename(n, m.nodes[take[uint64](args)], args.name(), args.name())
	case opLink:
		return m.link(n, m.nodes[take[uint64](args)], args.name())
	case opStatfs:
		return m.statfs()
	case opOpen:
		return m.open(n, take[uint32](args))
	case opCreate:
		return m.create(n, take[createIn](args), args.name())
	case opRead:
		return m.read(take[transferIn](args))
	case opWrite:
		in := take[transferIn](args)
		return m.write(in, *args)
	case opFsync:
		return m.fsync(take[uint64](args))
	case opRelease:
		return m.release(take[uint64](args))
	case opOpendir:
		return m.opendir()
	case opReaddirplus:
		return m.readdir(n, take[transferIn](args))
	case opReleasedir:
		delete(m.listings, take[uint64](args))
		return nil
	default:
		return unix.ENOSYS // The kernel does without, and does not ask again.
	}
}

func (m *Mount) newID() uint64 {
	m.lastID++
	return m.lastID
}
