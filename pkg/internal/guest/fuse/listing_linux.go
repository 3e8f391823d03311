package fuse

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// listing is an open folder: its entries as they were when reading began.
type listing struct {
	entries []remotefs.Entry
	taken   time.Time
	changes uint64
}

func (m *Mount) opendir() error {
	id := m.newID()
	m.listings[id] = &listing{}
	addToReply(m, openOut{Handle: id})
	return nil
}

func (m *Mount) list(dir *node) (listing, error) {
	folder := remotefs.Attr{Inode: max(dir.attr.Inode, 1), Mode: unix.S_IFDIR}
	l := listing{
		entries: []remotefs.Entry{{Name: ".", Attr: folder}, {Name: "..", Attr: folder}},
		taken:   time.Now(),
		changes: m.changes,
	}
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
	request := remotefs.Request{Op: remotefs.List, Path: path}
	for {
		reply, err := m.host.ask(request)
		if err != nil {
			return entries, err
		}
		page, err := reply.Entries()
		entries = append(entries, page...)
		if err != nil || !reply.More || len(page) == 0 {
			return entries, err
		}
		request.Data = []byte(page[len(page)-1].Name)
	}
}

func (m *Mount) readdir(dir *node, in transferIn) (err error) {
	l := m.listings[in.Handle]
	if l == nil {
		return unix.EBADF
	}
	if in.Offset == 0 || l.entries == nil {
		*l, err = m.list(dir)
		if err != nil {
			return err
		}
	}
	// Attributes that come with the names save a lookup each, while they are true.
	fresh := l.changes == m.changes && time.Since(l.taken) < cacheSeconds*time.Second
	var padding [8]byte
	end := len(m.reply) + int(in.Size)
	for i := in.Offset; i >= 0 && i < int64(len(l.entries)); i++ {
		entry := l.entries[i]
		out := direntPlus{
			Inode:      entry.Attr.Inode,
			Next:       uint64(i + 1),
			NameLength: uint32(len(entry.Name)),
			Type:       entry.Attr.Mode >> 12, // the S_IFMT bits
		}
		// Each name is padded to a multiple of 8 bytes.
		pad := padding[:(8-len(entry.Name)%8)%8]
		if len(m.reply)+len(bytesOf(&out))+len(entry.Name)+len(pad) > end {
			break
		}
		if fresh && entry.Name != "." && entry.Name != ".." {
			out.Entry = m.enter(dir, entry.Name, entry.Attr)
		}
		addToReply(m, out)
		m.reply = append(m.reply, entry.Name...)
		m.reply = append(m.reply, pad...)
	}
	return nil
}
