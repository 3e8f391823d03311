package fuse

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// file is an open file, with what is needed to open it again on another link.
type file struct {
	node   *node
	access uint32
	// link is where handle is valid. It is nil for a file that has no handle.
	link   *link
	handle uint64
}

// anyFile returns one of the node's open files, or nil.
func (n *node) anyFile() *file {
	if len(n.files) == 0 {
		return nil
	}
	return n.files[0]
}

// openFlags translates the flags of open(2).
func openFlags(flags uint32) uint32 {
	var out uint32
	if flags&unix.O_ACCMODE != unix.O_WRONLY {
		out |= remotefs.ForReading
	}
	if flags&unix.O_ACCMODE != unix.O_RDONLY {
		out |= remotefs.ForWriting
		if flags&unix.O_TRUNC != 0 {
			out |= remotefs.Truncate
		}
	}
	return out
}

// openAt opens a path on the host. The file has no handle yet if the reply was lost.
func (m *Mount) openAt(path string, flags, mode uint32) (*file, remotefs.Attr, error) {
	f := &file{access: flags & (remotefs.ForReading | remotefs.ForWriting)}
	send := func(l *link, request remotefs.Request) (remotefs.Reply, error) {
		reply, err := l.ask(request)
		if err != nil {
			return reply, err
		}
		f.link = l
		f.handle = reply.Handle
		return reply, nil
	}
	request := remotefs.Request{Op: remotefs.Open, Path: path, Flags: flags, Mode: mode}
	reply, err := m.host.retry(request, send)
	return f, reply.Attr, err
}

// reopen gives an open file a handle on a new link.
func (f *file) reopen(l *link) error {
	path, err := f.node.reopenPath()
	if err != nil {
		return err
	}
	request := remotefs.Request{Op: remotefs.Open, Path: path, Flags: f.access}
	reply, err := l.ask(request)
	if errors.Is(err, unix.EACCES) {
		reply, err = f.reopenDespiteMode(l, request)
	}
	if err != nil {
		return err
	}
	if !f.node.is(reply.Attr) {
		_, _ = l.ask(remotefs.Request{Op: remotefs.Close, Handle: reply.Handle})
		return unix.ESTALE
	}
	f.link = l
	f.handle = reply.Handle
	return nil
}

// reopenDespiteMode opens a file whose mode forbids it, by changing the mode for a moment. An
// open file must keep its access whatever its mode: Git writes its packs with mode 0444.
func (f *file) reopenDespiteMode(l *link, open remotefs.Request) (remotefs.Reply, error) {
	const ownerReadWrite = 0o600
	before, err := l.ask(remotefs.Request{Op: remotefs.Stat, Path: open.Path})
	if err != nil {
		return before, err
	}
	if !f.node.is(before.Attr) {
		return before, unix.ESTALE
	}
	chmod := remotefs.Request{
		Op:   remotefs.SetMode,
		Path: open.Path,
		Mode: before.Attr.Mode | ownerReadWrite,
	}
	if reply, err := l.ask(chmod); err != nil {
		return reply, err
	}
	reply, openErr := l.ask(open)
	chmod.Mode = before.Attr.Mode
	if _, err := l.ask(chmod); err != nil {
		return reply, err
	}
	return reply, openErr
}

// askByHandle sends a request about an open file.
func (m *Mount) askByHandle(f *file, request remotefs.Request) (remotefs.Reply, error) {
	if f == nil {
		return remotefs.Reply{}, unix.EBADF
	}
	if f.node.local != nil {
		return f.node.local.answer(request)
	}
	return m.host.retry(request, func(l *link, request remotefs.Request) (remotefs.Reply, error) {
		if f.link != l {
			if err := f.reopen(l); err != nil {
				return remotefs.Reply{}, staleIfMissing(err)
			}
		}
		request.Handle = f.handle
		return l.ask(request)
	})
}

func (m *Mount) open(n *node, flags uint32) error {
	if flags&unix.O_TRUNC != 0 {
		m.changes++
	}
	path, err := n.path("")
	if err != nil {
		return m.openUnnamed(n, flags)
	}
	f, attr, err := m.openAt(path, openFlags(flags), 0)
	if err != nil {
		return staleIfMissing(err)
	}
	if !n.is(attr) {
		_ = m.closeHandle(f)
		return unix.ESTALE
	}
	// An open sees the host's latest content, whatever the kernel has cached.
	if !sameContent(n.attr, attr) {
		m.invalidate(n.id)
	}
	out := openOut{Handle: m.register(f, n)}
	if sameContent(n.content, attr) {
		out.Flags = openKeepCache
	}
	// A file that has just changed may change again with the same times, so its cache is not
	// kept at the next open.
	n.content = remotefs.Attr{}
	if attr.Settled() {
		n.content = attr
	}
	addToReply(m, out)
	return nil
}

// openUnnamed opens a deleted file that is open already, as /proc/PID/fd can. The host
// opens files only by name, so the file moves to the guest.
func (m *Mount) openUnnamed(n *node, flags uint32) error {
	if n.local == nil {
		open := n.anyFile()
		reply, err := m.askByHandle(open, remotefs.Request{Op: remotefs.Stat})
		if err != nil || reply.Attr.Links > 0 {
			return unix.ESTALE
		}
		unnamed := unnamedFile{node: n, open: open, attr: reply.Attr}
		if err := m.moveToGuest(context.Background(), unnamed); err != nil {
			return err
		}
	}
	if openFlags(flags)&remotefs.Truncate != 0 {
		if _, err := n.local.answer(remotefs.Request{Op: remotefs.SetSize}); err != nil {
			return err
		}
	}
	addToReply(m, openOut{Handle: m.register(&file{}, n)})
	return nil
}

func sameContent(a, b remotefs.Attr) bool {
	return a.Size == b.Size && a.Modified == b.Modified && a.Changed == b.Changed
}

// register records an open file of n, and returns the kernel's handle for it.
func (m *Mount) register(f *file, n *node) uint64 {
	id := m.newID()
	m.files[id] = f
	f.node = n
	n.files = append(n.files, f)
	return id
}

// createAndOpen opens a new file, and puts its entry in the reply.
func (m *Mount) createAndOpen(dir *node, in createIn, name string) (handle uint64, err error) {
	m.changes++
	flags := openFlags(in.Flags) | remotefs.Create
	if in.Flags&unix.O_EXCL != 0 {
		flags |= remotefs.Exclusive
	}
	path, err := dir.path(name)
	if err != nil {
		return 0, err
	}
	f, attr, err := m.openAt(path, flags, in.Mode)
	if err != nil {
		return 0, err
	}
	entry := m.enter(dir, name, attr)
	addToReply(m, entry)
	return m.register(f, m.nodes[entry.Node]), nil
}

func (m *Mount) create(dir *node, in createIn, name string) error {
	handle, err := m.createAndOpen(dir, in, name)
	addToReply(m, openOut{Handle: handle})
	return err
}

// mknod makes only regular files: the host takes no devices, pipes or sockets.
func (m *Mount) mknod(dir *node, mode uint32, name string) error {
	if mode&unix.S_IFMT != unix.S_IFREG {
		return unix.EPERM
	}
	handle, err := m.createAndOpen(dir, createIn{Flags: unix.O_EXCL, Mode: mode}, name)
	if err != nil {
		return err
	}
	return m.release(handle)
}

func (m *Mount) read(in transferIn) error {
	request := remotefs.Request{Op: remotefs.Read, Offset: in.Offset, Size: in.Size}
	reply, err := m.askByHandle(m.files[in.Handle], request)
	m.reply = append(m.reply, reply.Data...)
	return err
}

func (m *Mount) write(in transferIn, data []byte) error {
	m.changes++
	request := remotefs.Request{Op: remotefs.Write, Offset: in.Offset, Data: data}
	if in.OpenFlags&unix.O_APPEND != 0 && in.Flags&writeFromCache == 0 {
		request.Flags = remotefs.Append
	}
	_, err := m.askByHandle(m.files[in.Handle], request)
	addToReply(m, writeOut{Size: uint32(len(data))})
	return err
}

func (m *Mount) fsync(handle uint64) error {
	_, err := m.askByHandle(m.files[handle], remotefs.Request{Op: remotefs.Sync})
	return err
}

func (m *Mount) release(handle uint64) error {
	f := m.files[handle]
	if f == nil {
		return unix.EBADF
	}
	delete(m.files, handle)
	f.node.files = slices.DeleteFunc(f.node.files, func(other *file) bool { return other == f })
	if f.node.local != nil && len(f.node.files) == 0 {
		f.node.local.close()
		f.node.local = nil
	}
	return m.closeHandle(f)
}

// closeHandle has nothing to do if the handle has gone with its link.
func (m *Mount) closeHandle(f *file) error {
	if f.link == nil {
		return nil
	}
	send := func(l *link, request remotefs.Request) (remotefs.Reply, error) {
		if l != f.link {
			return remotefs.Reply{}, nil
		}
		return l.ask(request)
	}
	_, err := m.host.retry(remotefs.Request{Op: remotefs.Close, Handle: f.handle}, send)
	f.link = nil
	return err
}
