package fuse

import (
	"errors"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

const maxName = 255

func (m *Mount) lookup(who caller, dir *node, name string) error {
	if len(name) > maxName {
		return unix.ENAMETOOLONG
	}
	f := dir.folder
	// The kernel is asking, so it no longer trusts what it had.
	delete(f.absent, name)
	if !f.knows(name) && dir.isWorthListing() {
		const mostEntries = 1000
		_ = m.list(dir, mostEntries) // The request below meets the same error.
	}
	n := dir.child(name)
	isTracked := true
	switch {
	case !f.knows(name):
		f.misses++
		reply, err := m.askIn(dir, name, remotefs.Request{Op: remotefs.Stat})
		if err != nil && !hostfs.IsMissing(err) {
			return err
		}
		n = m.learn(dir, name, reply.Attr)
		isTracked = reply.Attr.Tracked
	case n == nil:
		n = m.learn(dir, name, remotefs.Attr{Tracked: true}) // It may be a mount point.
	}
	if n != nil {
		addToReply(m, m.entryOf(who, f.entries[name]))
		return nil
	}

	// The kernel does not say when it drops a missing name, so their number is limited.
	const maxAbsent = 1024
	if !isTracked || len(f.absent) >= maxAbsent {
		return unix.ENOENT
	}
	f.absent[name] = true
	addToReply(m, entryOut{EntrySeconds: forever})
	return nil
}

// knows reports whether a lookup can be answered without the host.
func (f *folder) knows(name string) bool {
	if e := f.entries[name]; e != nil && !e.departed {
		return e.tracked
	}
	return f.hasEveryName()
}

// hasEveryName reports whether a name that is not among the entries is known to be missing.
func (f *folder) hasEveryName() bool { return f.complete && f.hasExactNames }

// isWorthListing reports whether a program seems to be going through a folder by name, as
// git status does. Its size tells roughly how many names it has.
func (n *node) isWorthListing() bool {
	const misses, largestSize = 2, 64 << 10
	if n.folder.misses != misses || n.folder.complete || !n.attr.Tracked || n.attr.Size > largestSize {
		return false
	}
	n.folder.misses++
	return true
}

// entryOf records that the kernel is being told of a name, and returns what to tell it.
func (m *Mount) entryOf(who caller, e *entry) entryOut {
	m.remember(e.node)
	out := entryOut{Node: e.node.id}
	out.Attr, out.AttrSeconds = m.describe(who, e.node)
	if e.tracked {
		out.EntrySeconds = forever
	}
	return out
}

// list learns a folder's entries from the host: all of them, or else at most limit.
func (m *Mount) list(dir *node, limit uint32) error {
	request := remotefs.Request{Op: remotefs.List, Size: limit}
	began := m.newID()
	l := m.host.link
	for {
		reply, err := m.askAbout(dir, request)
		if err != nil {
			return err
		}
		if m.host.link != l && len(request.Data) > 0 {
			// The new server does not track the earlier pages.
			return m.list(dir, limit)
		}
		l = m.host.link
		last, err := m.learnPage(dir, reply, began)
		if err != nil || !reply.More || limit > 0 {
			return err
		}
		request.Data = []byte(last)
	}
}

// learnPage records a page of a listing that began at the given id, and returns its last name.
func (m *Mount) learnPage(dir *node, reply remotefs.Reply, began uint64) (last string, err error) {
	entries, err := reply.Entries()
	if err != nil {
		return "", err
	}
	m.update(dir, reply.Attr)
	f := dir.folder
	// Names go before others come, so that a folder that was renamed is recognized.
	for _, entry := range entries {
		if e := f.entries[entry.Name]; e != nil {
			e.learned = m.newID()
		}
	}
	if !reply.More {
		for name, e := range f.entries {
			if e.learned < began {
				m.learn(dir, name, remotefs.Attr{Tracked: true})
			}
		}
	}
	for _, entry := range entries {
		m.learn(dir, entry.Name, entry.Attr)
		last = entry.Name
	}
	if reply.More {
		return last, nil
	}
	isTracked := reply.Attr.Tracked
	for _, e := range f.entries {
		isTracked = isTracked && (e.tracked || e.departed)
	}
	if !isTracked && f.complete {
		m.distrustListing(dir)
	}
	f.complete = isTracked
	f.hasExactNames = reply.Has(remotefs.ExactNames)
	return last, nil
}

func (m *Mount) readdir(who caller, dir *node, in transferIn) error {
	f := dir.folder
	if !f.complete && (in.Offset == 0 || len(f.entries) == 0) {
		// A mount point need not exist on the host.
		err := m.list(dir, 0)
		if err != nil && (dir == m.root || !errors.Is(err, unix.ESTALE)) {
			return err
		}
	}
	f.isListed = true
	m.used[dir] = true

	// Ids begin above these two positions.
	parent := dir
	if len(dir.names) > 0 {
		parent = dir.names[0].dir
	}
	dots := []entry{{name: ".", node: dir, position: 1}, {name: "..", node: parent, position: 2}}
	for _, dot := range dots {
		if dot.position > uint64(in.Offset) {
			m.addDirent(&dot, entryOut{})
		}
	}
	for _, e := range f.after(uint64(in.Offset)) {
		if e.node == nil || e.departed {
			continue
		}
		if len(m.reply)+direntSize(e.name) > int(in.Size) {
			return nil
		}
		// Attributes that come with the names save a lookup each.
		var found entryOut
		if e.tracked && e.node.current {
			found = m.entryOf(who, e)
		}
		m.addDirent(e, found)
	}
	if !f.complete {
		m.invalidateListing(dir) // The kernel must not keep it.
	}
	return nil
}

// direntSize allows for each name being padded to a multiple of 8 bytes.
func direntSize(name string) int { return int(unsafe.Sizeof(direntPlus{})) + (len(name)+7)&^7 }

func (m *Mount) addDirent(e *entry, found entryOut) {
	end := len(m.reply) + direntSize(e.name)
	addToReply(m, direntPlus{
		Entry:      found,
		Inode:      max(e.node.attr.Inode, 1),
		Next:       e.position,
		NameLength: uint32(len(e.name)),
		Type:       e.node.kind() >> 12,
	})
	m.reply = append(m.reply, e.name...)
	m.reply = append(m.reply, make([]byte, end-len(m.reply))...)
}

// ReadNames returns the first names of a folder that come after a given one, with only their
// types. It saves fetching all of a huge folder. ok is false if the kernel must be asked.
func (m *Mount) ReadNames(path, after string, limit int) (entries []remotefs.Entry, more, ok bool) {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return nil, false, false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	dir := m.folderAt(strings.TrimPrefix(path, m.options.Dir))
	// Something else may be mounted on the way.
	if dir == nil || stat.Dev != m.deviceNumber || stat.Ino != dir.attr.Inode {
		return nil, false, false
	}
	if dir.folder.complete && len(dir.folder.entries) <= limit {
		return nil, false, false
	}
	for _, e := range dir.folder.entries {
		if e.node.guestOnly || e.node.isStandIn() {
			return nil, false, false
		}
	}
	request := remotefs.Request{Op: remotefs.ListNames, Data: []byte(after), Size: uint32(limit)}
	reply, err := m.askAbout(dir, request)
	if err != nil {
		return nil, false, false
	}
	entries, err = reply.Entries()
	return entries, reply.More, err == nil
}
