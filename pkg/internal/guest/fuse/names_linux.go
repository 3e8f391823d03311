package fuse

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

func (m *Mount) lookup(dir *node, name string) error {
	return m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Stat})
}

func (m *Mount) replyEntry(dir *node, name string, q remotefs.Request) error {
	reply, err := m.askAt(dir, name, q)
	if err == nil {
		put(m, m.enter(dir, name, reply.Attr))
	}
	return err
}

func (m *Mount) mkdir(dir *node, mode uint32, name string) error {
	m.changes++
	return m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Mkdir, Mode: mode})
}

func (m *Mount) symlink(dir *node, name, target string) error {
	m.changes++
	return m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Symlink, Data: []byte(target)})
}

func (m *Mount) link(dir, existing *node, name string) error {
	m.changes++
	from, err := existing.path("")
	if err != nil {
		return err
	}
	if err := m.replyEntry(dir, name, remotefs.Request{Op: remotefs.Link, Data: []byte(from)}); err != nil {
		return err
	}
	m.invalidate(existing.id)
	return nil
}

func (m *Mount) remove(dir *node, name string, op opcode) error {
	m.changes++
	q := remotefs.Request{Op: remotefs.Unlink}
	if op == opRmdir {
		q.Op = remotefs.Rmdir
	}
	err := m.askToUnname(dir, name, q, dir.children[name])
	if err == nil {
		dir.children[name].orphan()
	}
	return err
}

func (m *Mount) rename(dir, newDir *node, name, newName string) error {
	m.changes++
	to, err := newDir.path(newName)
	if err != nil {
		return err
	}
	q := remotefs.Request{Op: remotefs.Rename, Data: []byte(to)}
	if err := m.askToUnname(dir, name, q, newDir.children[newName]); err != nil {
		return err
	}
	if moved := dir.children[name]; moved != nil {
		moved.orphan()
		newDir.adopt(newName, moved)
	}
	return nil
}

func (m *Mount) readlink(n *node) error {
	reply, err := m.askAt(n, "", remotefs.Request{Op: remotefs.Readlink})
	m.reply = append(m.reply, reply.Data...)
	return stale(err)
}

func (m *Mount) getattr(n *node) error {
	return m.replyAttr(n, n.anyFile(), remotefs.Request{Op: remotefs.Stat})
}

// setattr accepts a change of owner and ignores it, so that tar and cp -a work.
func (m *Mount) setattr(n *node, in setattrIn) error {
	m.changes++
	open := n.anyFile()
	if in.Valid&setSize != 0 {
		var writable *file
		if in.Valid&setByHandle != 0 {
			writable = m.files[in.Handle]
		}
		if _, err := m.askAbout(n, writable, remotefs.Request{Op: remotefs.SetSize, Offset: int64(in.Size)}); err != nil {
			return err
		}
	}
	if in.Valid&setMode != 0 {
		if _, err := m.askAbout(n, open, remotefs.Request{Op: remotefs.SetMode, Mode: in.Mode}); err != nil {
			return err
		}
	}
	last := remotefs.Request{Op: remotefs.Stat, Accessed: remotefs.KeepTime, Modified: remotefs.KeepTime}
	if in.Valid&setAccessed != 0 {
		last.Op, last.Accessed = remotefs.SetTimes, time.Unix(in.Accessed, int64(in.AccessedNsec)).UnixNano()
	}
	if in.Valid&setModified != 0 {
		last.Op, last.Modified = remotefs.SetTimes, time.Unix(in.Modified, int64(in.ModifiedNsec)).UnixNano()
	}
	return m.replyAttr(n, open, last)
}

func (m *Mount) replyAttr(n *node, open *file, q remotefs.Request) error {
	a, err := m.askAbout(n, open, q)
	if err == nil {
		put(m, attrOut{AttrSeconds: cacheSeconds, Attr: m.tell(n, a)})
	}
	return err
}

// askAbout sends a request about n itself. It goes through open, if that is not
// nil, because an open file may have lost its name.
func (m *Mount) askAbout(n *node, open *file, q remotefs.Request) (remotefs.Attr, error) {
	if open != nil {
		reply, err := m.askOn(open, q)
		return reply.Attr, err
	}
	reply, err := m.askAt(n, "", q)
	if err == nil && !n.is(reply.Attr) {
		err = unix.ESTALE
	}
	return reply.Attr, stale(err)
}

func (m *Mount) statfs() error {
	reply, err := m.host.ask(remotefs.Request{Op: remotefs.Usage})
	if err != nil {
		return err
	}
	const block = 4096
	disk, err := reply.Capacity()
	put(m, statfsOut{
		Blocks: disk.Bytes / block, FreeBlocks: disk.FreeBytes / block, AvailableBlocks: disk.FreeBytes / block,
		Files: disk.Files, FreeFiles: disk.FreeFiles, BlockSize: block, FragmentSize: block, NameLength: 255,
	})
	return err
}

// listing is an open folder: its entries as they were when reading began.
type listing struct {
	entries []remotefs.Entry
	taken   time.Time
	changes uint64
}

func (m *Mount) opendir() error {
	id := m.newID()
	m.listings[id] = &listing{}
	put(m, openOut{Handle: id})
	return nil
}

func (m *Mount) list(dir *node) (listing, error) {
	folder := remotefs.Attr{Inode: max(dir.attr.Inode, 1), Mode: unix.S_IFDIR}
	l := listing{entries: []remotefs.Entry{{Name: ".", Attr: folder}, {Name: "..", Attr: folder}}, taken: time.Now(), changes: m.changes}
	path, err := dir.path("")
	if err != nil {
		return l, err
	}
	entries, err := m.readFolder(path)
	l.entries = append(l.entries, entries...)
	return l, err
}

// readFolder returns all the entries of a folder, page after page.
func (m *Mount) readFolder(path string) (entries []remotefs.Entry, err error) {
	q := remotefs.Request{Op: remotefs.List, Path: path}
	for {
		reply, err := m.host.ask(q)
		if err != nil {
			return entries, err
		}
		page, err := reply.Entries()
		entries = append(entries, page...)
		if err != nil || !reply.More || len(page) == 0 {
			return entries, err
		}
		q.Data = []byte(page[len(page)-1].Name)
	}
}

func (m *Mount) readdir(dir *node, in transferIn) (err error) {
	l := m.listings[in.Handle]
	if l == nil {
		return unix.EBADF
	}
	if in.Offset == 0 || l.entries == nil {
		if *l, err = m.list(dir); err != nil {
			return err
		}
	}
	// Attributes that come with the names save a lookup each, while they are true.
	fresh := l.changes == m.changes && time.Since(l.taken) < cacheSeconds*time.Second
	var padding [8]byte
	end := len(m.reply) + int(in.Size)
	for i := in.Offset; i >= 0 && i < int64(len(l.entries)); i++ {
		entry := l.entries[i]
		out := direntPlus{Inode: entry.Attr.Inode, Next: uint64(i + 1), NameLength: uint32(len(entry.Name)), Type: entry.Attr.Mode >> 12}
		pad := padding[:-len(entry.Name)&7]
		if len(m.reply)+len(bytesOf(&out))+len(entry.Name)+len(pad) > end {
			break
		}
		if fresh && entry.Name != "." && entry.Name != ".." {
			out.Entry = m.enter(dir, entry.Name, entry.Attr)
		}
		put(m, out)
		m.reply = append(append(m.reply, entry.Name...), pad...)
	}
	return nil
}
