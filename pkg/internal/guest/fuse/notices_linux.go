package fuse

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"
)

// To drop a name or a page, the kernel takes a lock that a process may hold while it waits
// for the mount. So such notices are sent by a goroutine of their own.

// notice tells the kernel to drop something that it has cached.
type notice struct {
	node uint64
	// name is a name in the folder node. Without one, the notice is about node itself.
	name string
	// content says that pages are to go, and not only attributes.
	content bool
	// parent is the folder in which the kernel has learned of node.
	parent uint64
}

type noticeQueue struct {
	waiting      []notice
	sending      bool
	queued, sent uint64
}

func (n notice) message() []byte {
	var kind int32
	var body []byte
	if n.name != "" {
		kind = notifyInvalEntry
		out := invalEntryOut{Parent: n.node, NameLength: uint32(len(n.name))}
		body = slices.Concat(bytesOf(&out), []byte(n.name), []byte{0})
	} else {
		const attributesOnly = -1
		kind = notifyInvalInode
		out := invalInodeOut{Node: n.node, Offset: attributesOnly}
		if n.content {
			out.Offset = 0
		}
		body = bytesOf(&out)
	}
	// A notice has its kind where a reply has its error.
	header := outHeader{Error: kind}
	header.Length = uint32(len(bytesOf(&header)) + len(body))
	return slices.Concat(bytesOf(&header), body)
}

func noticeAbout(n *node, content bool) notice {
	about := notice{node: n.id, content: content}
	if len(n.names) > 0 {
		about.parent = n.names[0].dir.id
	}
	return about
}

// invalidateAttributes takes effect at once, since the kernel needs no such lock for it.
func (m *Mount) invalidateAttributes(n *node) {
	if n.lookups == 0 {
		return
	}
	about := noticeAbout(n, false)
	if m.device.write(about.message(), nil) == unix.ENOENT {
		m.queueNotice(about)
	}
}

// invalidateContent drops a file's attributes too.
func (m *Mount) invalidateContent(n *node) {
	delete(m.prefetched, n)
	if n.lookups == 0 {
		return
	}
	about := noticeAbout(n, true)
	if waiting := m.notices.waiting; len(waiting) == 0 || waiting[len(waiting)-1] != about {
		m.queueNotice(about)
	}
}

// invalidateName drops the folder's listing too. The first notice waits for whoever is
// reading that folder, so they cannot put an old listing back after the second.
func (m *Mount) invalidateName(dir *node, name string) {
	if dir.lookups > 0 {
		m.queueNotice(notice{node: dir.id, name: name})
		m.invalidateListing(dir)
	}
}

func (m *Mount) invalidateListing(dir *node) {
	if dir.folder.isListed {
		dir.folder.isListed = false
		m.invalidateContent(dir)
	}
}

func (m *Mount) queueNotice(n notice) {
	q := &m.notices
	q.waiting = append(q.waiting, n)
	q.queued++
	if !q.sending {
		q.sending = true
		m.inBackground(m.sendNotices)
	}
}

func (m *Mount) sendNotices() {
	q := &m.notices
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(q.waiting) > 0 {
		batch := q.waiting
		q.waiting = nil
		m.mu.Unlock()
		for _, n := range batch {
			m.sendNotice(n)
		}
		m.mu.Lock()
		q.sent += uint64(len(batch))
		m.progress.Broadcast()
	}
	q.sending = false
}

// sendNotice runs without the mutex. A notice fails if the kernel has nothing to drop.
func (m *Mount) sendNotice(n notice) {
	_, err := unix.Write(m.device.fd, n.message())
	if errors.Is(err, unix.ENOENT) && n.parent != 0 {
		// The kernel may have had its reply, and be about to make the inode from it. It holds
		// the folder's lock until then, for which a notice about any name waits.
		_, _ = unix.Write(m.device.fd, notice{node: n.parent, name: probeName}.message())
		_, _ = unix.Write(m.device.fd, n.message())
	}
}

// awaitNotices waits until the kernel has had the notices so far. It reports false if the
// link breaks first, since a process that holds up a notice may then wait for a long time.
func (m *Mount) awaitNotices(l *link) bool {
	last := m.notices.queued
	return m.waitOn(l, func() bool { return m.notices.sent >= last })
}
