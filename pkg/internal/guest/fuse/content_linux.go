package fuse

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// createdHandle is in the requests of a descriptor that has created its file. Every other
// descriptor has the handle zero, since the mount is not asked to open it.
const createdHandle = 1

// keepsAccess reports whether a descriptor was opened before the file's mode forbade that.
func (n *node) keepsAccess(handle uint64, access uint32) bool {
	return handle == createdHandle || n.despiteMode || n.keptFor&access != 0
}

func (m *Mount) read(n *node, in transferIn) error {
	request := remotefs.Request{Op: remotefs.Read, Offset: in.Offset, Size: in.Size}
	if n.keepsAccess(in.Handle, remotefs.ForReading) {
		request.Flags = remotefs.DespiteMode
	}
	if in.Flags&readIsDirect != 0 {
		request.Inode = m.openedInode(in.Handle)
	}
	m.noteRead(n)
	if data, found := m.prefetched.take(n, in); found {
		m.replyData = data
		return nil
	}
	if !n.wasRead {
		n.wasRead = true
		m.awaitTurn()
		m.prefetchBeside(n)
	}
	reply, err := m.askAbout(n, request)
	m.replyData = reply.Data
	return err
}

func (m *Mount) write(who caller, n *node, in transferIn, data []byte) error {
	data, done := m.device.keep(data)
	defer done()
	request := remotefs.Request{Op: remotefs.Write, Offset: in.Offset, Data: data}
	if in.Flags&writeFromCache != 0 {
		// It comes from a mapping, which was made from a writable descriptor.
		request.Flags = remotefs.DespiteMode
	} else if in.OpenFlags&unix.O_APPEND != 0 {
		request.Flags = remotefs.Append
	}
	if err := m.changeContent(who, n, in.Handle, request); err != nil {
		return err
	}
	addToReply(m, writeOut{Size: uint32(len(data))})
	return nil
}

func (m *Mount) fallocate(who caller, n *node, in fallocateIn) error {
	request := remotefs.Request{Op: remotefs.Allocate, Offset: in.Offset, Length: in.Length, Mode: in.Mode}
	return m.changeContent(who, n, in.Handle, request)
}

// changeContent sends a Write, SetSize or Allocate request. The checks of an open come
// here, at the first use.
func (m *Mount) changeContent(who caller, n *node, handle uint64, request remotefs.Request) error {
	const ownerWrite = 0o200
	if n.keepsAccess(handle, remotefs.ForWriting) {
		request.Flags |= remotefs.DespiteMode
	}
	if who.UID != 0 && n.attr.Mode&ownerWrite == 0 && !request.Has(remotefs.DespiteMode) {
		return unix.EACCES
	}
	request.Inode = m.openedInode(handle)
	m.mayHaveWriters = true
	// A fetch from now on could come between the change and its reply.
	n.wasRead = true
	delete(m.prefetched, n)
	if m.sendUnawaited(n, request) {
		return nil
	}
	reply, err := m.askAbout(n, request)
	if errors.Is(err, unix.EBADF) && m.options.IsFile {
		return unix.ESTALE
	}
	if errors.Is(err, unix.EBADF) {
		// It lost its name while the host had it open only for reading.
		if err := m.copyIfDeleted(n); err != nil {
			return err
		}
		reply, err = m.askAbout(n, request)
	}
	if err != nil {
		// A part of it may have been done.
		m.distrustAttributes(n)
		return err
	}
	if m.options.IsFile && reply.Attr.Inode != n.attr.Inode {
		m.invalidateContent(n) // The kernel has put it in the pages of the present file.
		return nil
	}
	m.adopt(n, reply.Attr, sizeAfter(n.attr.Size, request))
	return nil
}

// sizeAfter returns the size that a request leaves a file with.
func sizeAfter(size uint64, request remotefs.Request) uint64 {
	offset := uint64(request.Offset)
	switch {
	case request.Op == remotefs.SetSize:
		return offset
	case request.Op == remotefs.Write:
		return max(size, offset+uint64(len(request.Data)))
	case request.Op == remotefs.Allocate && request.Mode&unix.FALLOC_FL_KEEP_SIZE == 0:
		return max(size, offset+uint64(request.Length))
	default:
		return size
	}
}

func (m *Mount) fsync(n *node) error {
	request := remotefs.Request{Op: remotefs.Sync, Flags: remotefs.DespiteMode}
	if _, err := m.askAbout(n, request); err != nil {
		return err
	}
	return m.burst.takeFailure()
}

// lseek gets only SEEK_DATA and SEEK_HOLE.
func (m *Mount) lseek(n *node, in lseekIn) error {
	const blockSize = 512
	request := remotefs.Request{Op: remotefs.SeekHole, Offset: in.Offset}
	if in.Whence == unix.SEEK_DATA {
		request.Op = remotefs.SeekData
	}
	// grep and cp ask this of ordinary files, which have no room for a hole.
	if size := int64(n.attr.Size); n.current && n.attr.Blocks*blockSize >= n.attr.Size && size < 1<<20 {
		switch {
		case in.Offset < 0 || in.Offset >= size:
			return unix.ENXIO
		case request.Op == remotefs.SeekData:
			addToReply(m, in.Offset)
		default:
			addToReply(m, size)
		}
		return nil
	}
	reply, err := m.askAbout(n, request)
	addToReply(m, reply.Offset)
	return err
}
