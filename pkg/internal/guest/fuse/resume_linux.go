package fuse

import (
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// Resume has the mount ask the host on stream from now on. outcomes are those of the latest
// changes that the host made on earlier streams. The channel is closed when the stream has
// failed or is no longer wanted; the caller then closes it.
func (m *Mount) Resume(stream io.ReadWriter, outcomes []remotefs.Outcome) <-chan struct{} {
	l := &link{conn: remotefs.NewConn(stream), done: make(chan struct{})}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replaceLink(l)
	m.burst.end() // The new server may have other rules.
	if m.closed {
		m.replaceLink(nil)
		return l.done
	}
	go m.readReplies(l)
	go func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.applyOutcomes(outcomes)
		if m.recoverOpenFiles(l) {
			m.resend(l)
			m.followChanges(l)
			l.synced = m.resync(l)
			m.progress.Broadcast()
		}
	}()
	return l.done
}

// Detach gives up the present stream, since the host is about to send another.
func (m *Mount) Detach() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replaceLink(nil)
}

// AwaitResume waits, for a few seconds at most, until a stream is attached and its server has
// the open files and the locks.
func (m *Mount) AwaitResume() {
	const longest = 5 * time.Second
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waitAtMost(longest, func() bool { return m.host.link != nil && m.host.link.recovered })
}

// applyOutcomes answers the changes that the host has made although their replies were lost.
func (m *Mount) applyOutcomes(outcomes []remotefs.Outcome) {
	for _, outcome := range outcomes {
		// The new server does not track it.
		outcome.Attr.Tracked = false
		isAnswered := func(c *call) bool { return c.request.ID == outcome.ID }
		for _, c := range m.host.waitingCalls(isAnswered) {
			m.complete(c, remotefs.Reply{Attr: outcome.Attr}, errorOf(outcome.Errno))
		}
	}
}

// recoverOpenFiles has a new server keep the open files and take their locks. Other requests
// wait, so that no process writes to a file whose lock it has lost.
func (m *Mount) recoverOpenFiles(l *link) bool {
	p := &pipeline{mount: m, link: l}
	for _, n := range m.nodes {
		if n.copy != nil || n.failure != nil {
			continue
		}
		if n.keptFor != 0 {
			m.postKeep(p, n, func(err error) {
				if errors.Is(err, unix.ESTALE) {
					m.fail(n, unix.ESTALE)
				}
			})
		}
		m.retakeLocks(p, n)
	}
	if !p.finish() {
		return false
	}
	isDoomed := func(c *call) bool { return c.file != nil && c.file.failure != nil }
	for _, c := range m.host.waitingCalls(isDoomed) {
		if m.host.isWaiting(c) {
			m.complete(c, remotefs.Reply{}, c.file.failure)
		}
	}
	return m.host.link == l
}

// fail makes every use of a file's present descriptors fail. Whoever opens its name again
// gets a node of their own.
func (m *Mount) fail(n *node, failure error) {
	n.failure = failure
	n.current = false
	m.release(n)
	m.invalidateContent(n)
	if n == m.root {
		return
	}
	m.unindex(n)
	for _, e := range slices.Clone(n.names) {
		m.setName(e.dir, e.name, m.nodeFor(n.attr)).tracked = false
		m.invalidateName(e.dir, e.name)
	}
}

// resend sends the requests that no earlier link has answered, in their order.
func (m *Mount) resend(l *link) {
	for _, c := range m.host.waitingCalls(func(c *call) bool { return c.only == nil }) {
		l.add(c)
	}
	l.recovered = true
	m.progress.Broadcast()
	m.host.flush()
}

// resync asks a new server for all that the guest has cached. That shows what has changed
// meanwhile, and has the server track the rest. So a fork begins with a warm cache.
func (m *Mount) resync(l *link) bool {
	began := m.newID()
	p := &pipeline{mount: m, link: l}
	top := &call{request: remotefs.Request{Op: remotefs.Stat}}
	p.post(top, func(reply remotefs.Reply, _ error) { m.learnRoot(reply.Attr) })
	done := map[*node]bool{}
	isDue := func(dir *node) bool { return dir.id < began && !done[dir] }
	for p.finish() {
		// Processes may be moving folders meanwhile, so look from the top each time.
		level := m.root.outermostFolders(isDue)
		if len(level) == 0 {
			return true
		}
		for _, dir := range level {
			done[dir] = true
			m.listAgain(p, dir)
		}
		p.finish()
		for _, dir := range level {
			m.lookUpAgain(p, dir, began)
		}
	}
	return false
}

// listAgain renews a complete listing, if that fits in one reply. Otherwise it gives it up.
func (m *Mount) listAgain(p *pipeline, dir *node) {
	if !dir.folder.complete || !p.awaitTurn() {
		return
	}
	c, err := m.callAbout(dir, remotefs.Request{Op: remotefs.List})
	if err != nil {
		return
	}
	began := m.newID()
	p.post(c, func(reply remotefs.Reply, err error) {
		if err == nil {
			_, err = m.learnPage(dir, reply, began)
		}
		if err != nil || reply.More {
			m.distrustListing(dir)
		}
	})
}

// lookUpAgain asks for each name of a folder that the host has not confirmed since began.
func (m *Mount) lookUpAgain(p *pipeline, dir *node, began uint64) {
	f := dir.folder
	if f.hasEveryName() {
		return
	}
	names := slices.Collect(maps.Keys(f.absent))
	for name, e := range f.entries {
		if e.learned < began {
			names = append(names, name)
		}
	}
	for _, name := range names {
		if p.awaitTurn() {
			m.postLookup(p, dir, name)
		}
	}
}

// postLookup learns what the host has at a name, without waiting.
func (m *Mount) postLookup(p *pipeline, dir *node, name string) {
	if path, err := dir.pathOf(name); err == nil {
		stat := &call{request: remotefs.Request{Op: remotefs.Stat, Path: path}}
		p.post(stat, func(reply remotefs.Reply, _ error) { m.learn(dir, name, reply.Attr) })
	}
}

// outermostFolders returns the folders at or under n that match, and lie in none that does.
func (n *node) outermostFolders(matches func(*node) bool) (found []*node) {
	if n.folder == nil {
		return nil
	}
	if matches(n) {
		return []*node{n}
	}
	for _, e := range n.folder.entries {
		found = append(found, e.node.outermostFolders(matches)...)
	}
	return found
}
