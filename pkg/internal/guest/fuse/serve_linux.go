package fuse

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// serveWhenAsked starts a goroutine whenever a request arrives that none is there to read.
func (m *Mount) serveWhenAsked() {
	for m.device.awaitAlarm() == nil {
		go func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.device.armed = false
			m.serve()
		}()
	}
}

// serve answers requests until they stop coming, or another goroutine is waiting for them.
func (m *Mount) serve() {
	d := m.device
	for !d.lingering && !d.closed {
		d.setArmed(false)
		request, errno := d.read()
		switch errno {
		case 0:
			m.handle(decodeNext[inHeader](&request), request)
			// The host's replies need the mutex too.
			m.mu.Unlock()
			m.mu.Lock()
		case unix.EAGAIN:
			if !m.linger() {
				d.setArmed(true)
				return
			}
		case unix.ENOENT, unix.EINTR:
			// The request was interrupted.
		default:
			m.end()
			return
		}
	}
}

func (m *Mount) linger() bool {
	// With one CPU, the program has had its turn already.
	if runtime.NumCPU() == 1 {
		return false
	}
	m.device.lingering = true
	m.mu.Unlock()
	isReady := m.device.linger()
	m.mu.Lock()
	m.device.lingering = false
	return isReady
}

// stepAside has another goroutine serve the kernel's requests while this one waits.
func (m *Mount) stepAside() {
	if !m.device.lingering {
		m.device.setArmed(true)
	}
}

// waitUntil releases the mutex until isDone, or until the mount is closed.
func (m *Mount) waitUntil(isDone func() bool) {
	for !isDone() && !m.closed {
		m.stepAside()
		m.host.flush()
		m.progress.Wait()
	}
}

func (m *Mount) waitAtMost(limit time.Duration, isDone func() bool) {
	isOver := false
	timer := time.AfterFunc(limit, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		isOver = true
		m.progress.Broadcast()
	})
	defer timer.Stop()
	m.waitUntil(func() bool { return isOver || isDone() })
}

// handle serves one request of the kernel. The three kinds that it names take no reply.
func (m *Mount) handle(header inHeader, args arguments) {
	switch header.Opcode {
	case opForget:
		m.forget(forgetOne{Node: header.Node, Lookups: decodeNext[uint64](&args)})
	case opBatchForget:
		decodeNext[uint64](&args) // the count, which the length also gives
		for len(args) > 0 {
			m.forget(decodeNext[forgetOne](&args))
		}
	case opInterrupt:
		m.interrupt(decodeNext[uint64](&args))
	default:
		m.sendReply(header.Unique, m.answer(header, args))
	}
}

func (m *Mount) sendReply(unique uint64, failure error) {
	out := outHeader{Unique: unique}
	if failure != nil {
		errno, ok := errors.AsType[unix.Errno](failure)
		if !ok {
			errno = unix.EIO
		}
		out.Error = -int32(errno)
		m.reply = m.reply[:0]
		m.replyData = nil
	}
	out.Length = uint32(len(bytesOf(&out)) + len(m.reply) + len(m.replyData))
	m.reply = slices.Insert(m.reply, 0, bytesOf(&out)...)
	_ = m.device.write(m.reply, m.replyData) // It fails if the process that asked has been killed.
	m.reply = m.reply[:0]
	m.replyData = nil
}

// addToReply adds a structure to the reply.
func addToReply[T any](m *Mount, value T) { m.reply = append(m.reply, bytesOf(&value)...) }

func (m *Mount) answer(header inHeader, args arguments) error {
	args = m.awaitCreations(header.Opcode, args)
	n, known := m.nodes[header.Node]
	switch {
	case header.Opcode == opInit:
		m.answerInit(decodeNext[initIn](&args))
		return nil
	case m.closed:
		return unix.ENOTCONN
	case header.Node == probeID:
		return unix.ENOSYS
	case m.probing && header.Opcode == opLookup && string(args) == probeName+"\x00":
		addToReply(m, entryOut{Node: probeID, Attr: attr{Mode: unix.S_IFREG | 0o400, Links: 1}})
		return nil
	case !known:
		return unix.ESTALE
	case header.Thread != 0 && header.Thread == m.replay.thread:
		return m.answerReplay(header, n, args)
	default:
		return m.dispatch(header, n, &args)
	}
}

func (m *Mount) answerInit(offer initIn) {
	const wanted = initAsyncRead | initPosixLocks | initBigWrites | initFlockLocks |
		initAutoInvalData | initReaddirplus | initParallelDirops | initMaxPages |
		initCacheSymlinks | initKillPrivileges
	m.skipsOpendir = offer.Flags&initNoOpendir != 0
	addToReply(m, initOut{
		Major:               protocolMajor,
		Minor:               protocolMinor,
		MaxReadahead:        offer.MaxReadahead,
		Flags:               offer.Flags & wanted,
		MaxBackground:       32,
		CongestionThreshold: 24,
		MaxWrite:            maxTransfer,
		MaxPages:            uint16(maxTransfer / os.Getpagesize()),
		TimeGranularity:     1,
	})
}

// dispatch calls the handler of a request. Go evaluates arguments from left to right, so each
// call below decodes them in the order in which the kernel sends them.
func (m *Mount) dispatch(header inHeader, n *node, args *arguments) error {
	who := header.caller
	switch header.Opcode {
	case opLookup:
		return m.lookup(who, n, args.name())
	case opGetattr:
		return m.getattr(who, n)
	case opSetattr:
		return m.setattr(who, n, decodeNext[setattrIn](args))
	case opAccess:
		return m.access(who, n, decodeNext[uint32](args))
	case opReadlink:
		return m.readlink(n)
	case opReaddirplus:
		return m.readdir(who, n, decodeNext[transferIn](args))
	case opStatfs:
		return m.statfs()

	case opCreate:
		return m.create(who, n, decodeNext[createIn](args), args.name())
	case opTmpfile:
		return m.tmpfile(who, n, decodeNext[createIn](args))
	case opMknod:
		return m.mknod(who, n, decodeNext[mknodIn](args).Mode, args.name())
	case opMkdir:
		return m.mkdir(who, n, decodeNext[mkdirIn](args).Mode, args.name())
	case opSymlink:
		return m.symlink(who, n, args.name(), args.name())
	case opLink:
		return m.link(who, n, m.nodes[decodeNext[uint64](args)], args.name())
	case opUnlink:
		return m.remove(who, n, args.name(), remotefs.Unlink)
	case opRmdir:
		return m.remove(who, n, args.name(), remotefs.Rmdir)
	case opRename:
		return m.rename(n, rename2In{NewDir: decodeNext[uint64](args)}, args.name(), args.name())
	case opRename2:
		return m.rename(n, decodeNext[rename2In](args), args.name(), args.name())

	case opRead:
		return m.read(n, decodeNext[transferIn](args))
	case opWrite:
		in := decodeNext[transferIn](args)
		return m.write(who, n, in, *args)
	case opFsync, opFsyncdir:
		return m.fsync(n)
	case opFallocate:
		return m.fallocate(who, n, decodeNext[fallocateIn](args))
	case opLseek:
		return m.lseek(n, decodeNext[lseekIn](args))
	case opGetlk:
		return m.testLock(n, decodeNext[lockIn](args))
	case opSetlk, opSetlkw:
		return m.setLock(header, n, decodeNext[lockIn](args))

	case opGetxattr:
		return m.getxattr(n, decodeNext[xattrIn](args).Size, args.name())
	case opListxattr:
		return m.listxattr(n, decodeNext[xattrIn](args).Size)
	case opSetxattr:
		in := decodeNext[xattrIn](args)
		return m.changeXattr(n, remotefs.SetXattr, in.Flags, *args)
	case opRemovexattr:
		return m.changeXattr(n, remotefs.RemoveXattr, 0, *args)

	case opOpen:
		if !m.options.IsFile {
			return unix.ENOSYS // The kernel then reports no more opens, and no closes.
		}
		return m.openSingleFile(decodeNext[uint32](args))
	case opRelease:
		m.releaseSingleFile(decodeNext[uint64](args))
		return nil
	case opIoctl:
		return unix.ENOTTY
	case opOpendir:
		if m.skipsOpendir {
			return unix.ENOSYS
		}
		addToReply(m, openOut{})
		return nil
	default:
		// The kernel does without, and does not ask again.
		return unix.ENOSYS
	}
}
