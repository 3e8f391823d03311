package fuse

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/remotefs"
)

// file is an open file, with what it takes to open it again on another link.
type file struct {
	node   *node
	access uint32
	link   *link
	handle uint64
}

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

// openOn opens the name in n, or n itself when name is empty, as f.
func (f *file) openOn(l *link, n *node, name string, flags, mode uint32) (remotefs.Reply, error) {
	path, err := n.path(name)
	if err != nil {
		return remotefs.Reply{}, err
	}
	reply, err := l.ask(remotefs.Request{Op: remotefs.Open, Path: path, Flags: flags, Mode: mode})
	if err != nil {
		return reply, err
	}
	if name == "" && !n.is(reply.Attr) {
		_, _ = l.ask(remotefs.Request{Op: remotefs.Close, Handle: reply.Handle})
		return reply, unix.ESTALE
	}
	f.link, f.handle, f.access = l, reply.Handle, flags&(remotefs.ForReading|remotefs.ForWriting)
	return reply, nil
}

// askOn sends a request about an open file.
func (m *Mount) askOn(f *file, q remotefs.Request) (remotefs.Reply, error) {
	if f == nil {
		return remotefs.Reply{}, unix.EBADF
	}
	return m.host.retry(func(l *link) (remotefs.Reply, error) {
		if f.link != l {
			if reply, err := f.openOn(l, f.node, "", f.access, 0); err != nil {
				return reply, stale(err)
			}
		}
		q.Handle = f.handle
		return l.ask(q)
	})
}

func (m *Mount) open(n *node, flags uint32) error {
	if flags&unix.O_TRUNC != 0 {
		m.changes++
	}
	f := &file{}
	reply, err := m.host.retry(func(l *link) (remotefs.Reply, error) { return f.openOn(l, n, "", openFlags(flags), 0) })
	if err != nil {
		return stale(err)
	}
	// An open sees the host's latest content, whatever the kernel has cached.
	if !sameContent(n.attr, reply.Attr) {
		m.invalidate(n.id)
	}
	out := openOut{Handle: m.register(f, n)}
	if sameContent(n.content, reply.Attr) {
		out.Flags = openKeepCache
	}
	if n.content = (remotefs.Attr{}); reply.Attr.Settled() {
		n.content = reply.Attr
	}
	put(m, out)
	return nil
}

func sameContent(a, b remotefs.Attr) bool {
	return a.Size == b.Size && a.Modified == b.Modified && a.Changed == b.Changed
}

func (m *Mount) register(f *file, n *node) uint64 {
	id := m.newID()
	m.files[id], f.node, n.files = f, n, append(n.files, f)
	return id
}

// make opens a new file, and puts its entry in the reply.
func (m *Mount) make(dir *node, in createIn, name string) (handle uint64, err error) {
	m.changes++
	flags := openFlags(in.Flags) | remotefs.Create
	if in.Flags&unix.O_EXCL != 0 {
		flags |= remotefs.Exclusive
	}
	f := &file{}
	reply, err := m.host.retry(func(l *link) (remotefs.Reply, error) { return f.openOn(l, dir, name, flags, in.Mode) })
	if err != nil {
		return 0, err
	}
	entry := m.enter(dir, name, reply.Attr)
	put(m, entry)
	return m.register(f, m.nodes[entry.Node]), nil
}

func (m *Mount) create(dir *node, in createIn, name string) error {
	handle, err := m.make(dir, in, name)
	put(m, openOut{Handle: handle})
	return err
}

// mknod makes only regular files: the host takes no devices, pipes or sockets.
func (m *Mount) mknod(dir *node, mode uint32, name string) error {
	if mode&unix.S_IFMT != unix.S_IFREG {
		return unix.EPERM
	}
	handle, err := m.make(dir, createIn{Flags: unix.O_EXCL, Mode: mode}, name)
	if err != nil {
		return err
	}
	return m.release(handle)
}

func (m *Mount) read(in transferIn) error {
	reply, err := m.askOn(m.files[in.Handle], remotefs.Request{Op: remotefs.Read, Offset: in.Offset, Size: in.Size})
	m.reply = append(m.reply, reply.Data...)
	return err
}

func (m *Mount) write(in transferIn, data []byte) error {
	m.changes++
	q := remotefs.Request{Op: remotefs.Write, Offset: in.Offset, Data: data}
	if in.OpenFlags&unix.O_APPEND != 0 && in.Flags&writeFromCache == 0 {
		q.Flags = remotefs.Append
	}
	_, err := m.askOn(m.files[in.Handle], q)
	put(m, writeOut{Size: uint32(len(data))})
	return err
}

func (m *Mount) fsync(handle uint64) error {
	_, err := m.askOn(m.files[handle], remotefs.Request{Op: remotefs.Sync})
	return err
}

func (m *Mount) release(handle uint64) error {
	f := m.files[handle]
	if f == nil {
		return unix.EBADF
	}
	delete(m.files, handle)
	f.node.files = slices.DeleteFunc(f.node.files, func(other *file) bool { return other == f })
	_, err := m.host.retry(func(l *link) (remotefs.Reply, error) {
		if l != f.link {
			return remotefs.Reply{}, nil
		}
		return l.ask(remotefs.Request{Op: remotefs.Close, Handle: f.handle})
	})
	return err
}
