package fuse

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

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
		header := decodeNext[inHeader](&args)
		m.turn <- struct{}{}
		m.handle(header, args)
		<-m.turn
	}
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
	case opInterrupt: // The request that it is about has been answered already.
	default:
		m.sendReply(header, args)
	}
}

func (m *Mount) sendReply(header inHeader, args arguments) {
	out := outHeader{Unique: header.Unique}
	// The header comes first, and is filled in once the length is known.
	m.reply = append(m.reply[:0], bytesOf(&out)...)
	if err := m.answer(header, args); err != nil {
		errno, ok := errors.AsType[unix.Errno](err)
		if !ok {
			errno = unix.EIO
		}
		out.Error = -int32(errno)
		m.reply = m.reply[:len(bytesOf(&out))]
	}
	out.Length = uint32(len(m.reply))
	copy(m.reply, bytesOf(&out))
	_, _ = m.device.Write(m.reply) // It fails if the process that asked has been killed.
}

// addToReply adds a structure to the reply.
func addToReply[T any](m *Mount, value T) { m.reply = append(m.reply, bytesOf(&value)...) }

func (m *Mount) answer(header inHeader, args arguments) error {
	if m.isAboutProbe(header, args) {
		return m.answerProbe(header.Opcode)
	}
	if header.Opcode == opInit {
		m.answerInit(decodeNext[initIn](&args))
		return nil
	}
	n, known := m.nodes[header.Node]
	if !known {
		return unix.ESTALE
	}
	return m.dispatch(header.Opcode, n, &args)
}

func (m *Mount) isAboutProbe(header inHeader, args arguments) bool {
	if header.Node == probeID {
		return true
	}
	return header.Opcode == opLookup && m.probing.Load() && string(args) == probeName+"\x00"
}

func (m *Mount) answerInit(offer initIn) {
	const wanted = initAsyncRead | initAtomicTrunc | initBigWrites | initAutoInvalData |
		initReaddirplus | initMaxPages
	addToReply(m, initOut{
		Major:           protocolMajor,
		Minor:           protocolMinor,
		MaxReadahead:    offer.MaxReadahead,
		Flags:           offer.Flags & wanted,
		MaxWrite:        maxTransfer,
		MaxPages:        uint16(maxTransfer / os.Getpagesize()),
		TimeGranularity: 1,
	})
}

// dispatch calls the handler of op. Go evaluates arguments from left to right, so each call
// below decodes them in the order in which the kernel sends them.
func (m *Mount) dispatch(op opcode, n *node, args *arguments) error {
	switch op {
	case opLookup:
		return m.lookup(n, args.name())
	case opGetattr:
		return m.getattr(n)
	case opSetattr:
		return m.setattr(n, decodeNext[setattrIn](args))
	case opReadlink:
		return m.readlink(n)
	case opSymlink:
		return m.symlink(n, args.name(), args.name())
	case opMknod:
		return m.mknod(n, decodeNext[mknodIn](args).Mode, args.name())
	case opMkdir:
		return m.mkdir(n, decodeNext[mkdirIn](args).Mode, args.name())
	case opUnlink, opRmdir:
		return m.remove(n, args.name(), op)
	case opRename:
		return m.rename(n, m.nodes[decodeNext[uint64](args)], args.name(), args.name())
	case opLink:
		return m.link(n, m.nodes[decodeNext[uint64](args)], args.name())
	case opStatfs:
		return m.statfs()
	case opOpen:
		return m.open(n, decodeNext[uint32](args))
	case opCreate:
		return m.create(n, decodeNext[createIn](args), args.name())
	case opRead:
		return m.read(decodeNext[transferIn](args))
	case opWrite:
		in := decodeNext[transferIn](args)
		return m.write(in, *args)
	case opFsync:
		return m.fsync(decodeNext[uint64](args))
	case opRelease:
		return m.release(decodeNext[uint64](args))
	case opOpendir:
		return m.opendir()
	case opReaddirplus:
		return m.readdir(n, decodeNext[transferIn](args))
	case opReleasedir:
		delete(m.listings, decodeNext[uint64](args))
		return nil
	default:
		return unix.ENOSYS // The kernel does without, and does not ask again.
	}
}
