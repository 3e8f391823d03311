package fuse

import (
	"path"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// Refresh returns once the guest can see all that the host has changed so far. It does not
// wait for a host that is not attached.
func (m *Mount) Refresh() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for l := m.host.link; l != nil; l = m.host.link {
		if m.waitOn(l, func() bool { return l.synced }) &&
			m.check(l, remotefs.Request{Op: remotefs.CheckAll}) &&
			m.awaitNotices(l) {
			return
		}
	}
}

// catchUp brings the mount's tree up to date in one folder, after a request has shown
// that it is not.
func (m *Mount) catchUp(dir *node) {
	if path, hasName := dir.path(); hasName && m.host.link != nil {
		m.check(m.host.link, remotefs.Request{Op: remotefs.CheckFolder, Path: path})
	}
}

// check asks the host for changes, and reports whether the link still stands.
func (m *Mount) check(l *link, request remotefs.Request) bool {
	for {
		reply, err := m.await(&call{request: request, only: l})
		if err != nil {
			return m.host.link == l
		}
		m.applyChanges(reply)
		if !reply.More {
			return true
		}
		request = remotefs.Request{Op: remotefs.CheckFolder}
	}
}

// followChanges applies the host's changes as they happen, for as long as the link lasts.
func (m *Mount) followChanges(l *link) {
	next := &call{request: remotefs.Request{Op: remotefs.AwaitChanges}, only: l}
	m.post(next, func(reply remotefs.Reply, err error) {
		if err == nil {
			m.applyChanges(reply)
			m.followChanges(l)
		}
	})
	m.host.flush()
}

func (m *Mount) applyChanges(reply remotefs.Reply) {
	changes, _ := reply.Changes() // The host is trusted to send whole messages.
	for _, change := range changes {
		before, after := m.root, m.root
		wasCurrent := m.root.current
		if change.Path == "" {
			m.learnRoot(change.Attr)
		} else {
			parent, name := path.Split(change.Path)
			dir := m.folderAt(parent)
			if dir == nil {
				continue
			}
			before = dir.child(name)
			wasCurrent = before == nil || before.current
			after = m.learn(dir, name, change.Attr)
		}
		const unseen = remotefs.Created | remotefs.Written | remotefs.MayBeWritten
		if after != nil && after.folder == nil && change.Events&unseen != 0 {
			m.invalidateContent(after)
		}
		// The kernel drops a folder's attributes when the guest changes its names. But a slow
		// process may then have put back those from before.
		if after != nil && after.folder != nil && !wasCurrent {
			m.invalidateAttributes(after)
		}
		// Whoever watches a folder that has been made anew has missed what happened in it.
		if after != nil && after.folder != nil && after.lookups > 0 && change.Events&remotefs.Created != 0 {
			change.Events |= remotefs.AttributesChanged
		}
		m.queueReplay(change, before)
	}
}

// learnRoot is learn for the top of the mount, which stays whatever the host has there.
func (m *Mount) learnRoot(attr remotefs.Attr) {
	root := m.root
	switch {
	case attr.Mode&unix.S_IFMT == root.kind():
		m.update(root, attr)
	case root.folder != nil:
		m.distrustAttributes(root)
		m.empty(root)
	default:
		root.current = false
		m.invalidateContent(root)
	}
}

// learn records what the host has at a name, and has the kernel drop what differs from
// that. It returns the node that has the name now, or nil.
func (m *Mount) learn(dir *node, name string, attr remotefs.Attr) *node {
	f := dir.folder
	before := dir.child(name)
	wasKnown := before != nil || f.complete || f.absent[name]
	if l := m.host.link; l != nil && !l.synced && wasKnown {
		var old remotefs.Attr
		if before != nil {
			old = before.attr
		}
		defer m.replayMissed(dir, name, before, old, attr)
	}
	e := f.entries[name]
	if e != nil && e.node.guestOnly {
		return e.node
	}
	if standIn, isReserved := m.reserve(dir, name, attr); isReserved {
		return standIn
	}
	if !attr.Exists() {
		m.learnAbsence(dir, name, attr.Tracked)
		return nil
	}
	if !attr.Tracked && f.complete {
		m.distrustListing(dir)
	}

	if e != nil && !e.departed && e.node.is(attr) {
		if e.tracked && !attr.Tracked && e.node.lookups > 0 {
			m.invalidateName(dir, name)
		}
		e.tracked = attr.Tracked
		e.learned = m.newID()
		m.update(e.node, attr)
		return e.node
	}

	if f.isListed || f.absent[name] || e != nil && e.node.lookups > 0 {
		m.invalidateName(dir, name)
	}
	return m.enter(dir, name, attr)
}

// enter gives a name to the file that attr describes, and tells the kernel nothing.
func (m *Mount) enter(dir *node, name string, attr remotefs.Attr) *node {
	if e := dir.folder.entries[name]; e != nil {
		switch n := e.node; {
		case n.guestOnly || !n.is(attr):
			m.loseName(e)
		case e.departed:
			return m.bringBack(n, dir, name, attr)
		default:
			m.update(n, attr)
			m.setName(dir, name, n).tracked = attr.Tracked
			return n
		}
	}
	if n := m.renamedFolder(dir, attr); n != nil {
		return m.bringBack(n, dir, name, attr)
	}
	n := m.nodeFor(attr)
	m.setName(dir, name, n).tracked = attr.Tracked
	return n
}

func (m *Mount) learnAbsence(dir *node, name string, tracked bool) {
	f := dir.folder
	if f.absent[name] && !tracked && !f.hasEveryName() {
		delete(f.absent, name)
		m.invalidateName(dir, name)
	}
	if e := f.entries[name]; e != nil {
		// A departed folder may have come back unnoticed, and have content again.
		if !e.departed && (f.isListed || e.node.lookups > 0) {
			m.invalidateName(dir, name)
		}
		m.loseName(e)
	}
}

// loseName removes a name that the host no longer has.
func (m *Mount) loseName(e *entry) {
	n := e.node
	// Its count of links has changed, and the host may no longer report on it.
	m.distrustAttributes(n)
	if n.folder != nil {
		m.empty(n)
		if n.lookups > 0 || len(n.folder.entries) > 0 {
			m.depart(e)
			return
		}
	}
	m.removeName(e.dir, e.name)
}

// empty drops all that is known of the content of a folder that has gone.
func (m *Mount) empty(dir *node) {
	m.distrustListing(dir)
	for name, e := range dir.folder.entries {
		if e.node.guestOnly {
			m.invalidateName(dir, name)
			m.removeName(dir, name)
		} else {
			m.learn(dir, name, remotefs.Attr{})
		}
	}
}

// distrustListing is for a folder in which the host may not report a new name.
func (m *Mount) distrustListing(dir *node) {
	f := dir.folder
	f.complete = false
	for name := range f.absent {
		m.invalidateName(dir, name)
	}
	clear(f.absent)
	m.invalidateListing(dir)
}

// update gives n the attributes that the host has found, perhaps after a change of its own.
func (m *Mount) update(n *node, attr remotefs.Attr) {
	// The reply to the last of them comes later, and has newer attributes.
	if n.unawaited > 0 {
		return
	}
	old, wasCurrent := n.attr, n.current
	m.setAttr(n, attr)
	isUntouched := sameContent(old, attr) && old.Changed == attr.Changed && old.Inode == attr.Inode
	if n.folder == nil && !isUntouched {
		m.invalidateContent(n)
		return
	}
	// Reading a file on the host is no reason to disturb the kernel.
	old.Accessed = attr.Accessed
	if wasCurrent && old != attr {
		m.invalidateAttributes(n)
	}
}

func (m *Mount) setAttr(n *node, attr remotefs.Attr) {
	// The request has met something else at n's path. A node never changes its type.
	if attr.Mode&unix.S_IFMT != n.kind() {
		m.distrustAttributes(n)
		return
	}
	if attr.Inode != n.attr.Inode {
		m.unindex(n)
	}
	n.attr = attr
	// A report about otherPath would not reach the node.
	n.current = attr.Tracked && n.otherPath == ""
}

func sameContent(a, b remotefs.Attr) bool { return a.Size == b.Size && a.Modified == b.Modified }

func (m *Mount) distrustAttributes(n *node) {
	if n.current {
		n.current = false
		m.invalidateAttributes(n)
	}
}
