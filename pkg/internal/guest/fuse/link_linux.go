package fuse

import (
	"errors"
	"sync"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// link is one stream to the host. The server at its other end knows nothing of earlier ones.
type link struct {
	conn *remotefs.Conn
	// done is closed when the link is given up.
	done chan struct{}
	// recovered says that the server has the open files and locks, and can take any request.
	// synced says that it also tracks all that the guest has cached. The mount's mutex guards both.
	recovered, synced bool

	mu     sync.Mutex
	unsent []*call
	// writing says that a goroutine is writing, and wanted that unsent is to follow.
	writing, wanted bool
}

func (l *link) add(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.unsent = append(l.unsent, c)
}

// claim returns the calls that the caller must write. It returns none while another
// goroutine is writing, which then sees to them.
func (l *link) claim() []*call {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unsent) == 0 {
		return nil
	}
	if l.writing {
		l.wanted = true
		return nil
	}
	batch := l.unsent
	l.unsent = nil
	l.writing = true
	return batch
}

// write sends what claim has returned. It may wait for the host, so it runs without the
// mount's mutex. It ignores errors, since the stream's reader gets one too.
func (l *link) write(batch []*call) {
	for _, c := range batch {
		_ = l.conn.Ask(c.request)
	}
	_ = l.conn.Flush()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.writing = l.wanted
	if l.wanted {
		// The caller may have a reply to deal with.
		go l.write(l.unsent)
		l.unsent = nil
		l.wanted = false
	}
}

// readReplies hands each reply to its call, until the link breaks or is replaced.
func (m *Mount) readReplies(l *link) {
	for {
		reply, err := l.conn.NextReply()
		m.mu.Lock()
		if m.host.link != l {
			m.mu.Unlock()
			return
		}
		if err != nil {
			m.replaceLink(nil)
			m.mu.Unlock()
			return
		}
		c := m.host.calls[reply.Tag]
		if c == nil || !m.deliver(c, reply, errorOf(reply.Errno)) {
			m.mu.Unlock()
		}
	}
}

// replaceLink gives up the present link for next, which may be nil.
func (m *Mount) replaceLink(next *link) {
	old := m.host.link
	m.host.link = next
	m.progress.Broadcast()
	if old == nil {
		return
	}
	close(old.done)
	go func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.failCalls(func(c *call) bool { return c.only == old }, errLinkBroke)
	}()
}

// waitOn is waitUntil for something that depends on a link. It reports false once that has gone.
func (m *Mount) waitOn(l *link, isDone func() bool) bool {
	m.waitUntil(func() bool { return m.host.link != l || isDone() })
	return m.host.link == l
}

// pipeline sends many requests on one link without waiting for each.
type pipeline struct {
	mount   *Mount
	link    *link
	pending int
}

// post calls onReply with the reply, unless the link breaks first.
func (p *pipeline) post(c *call, onReply func(remotefs.Reply, error)) {
	c.only = p.link
	p.pending++
	p.mount.post(c, func(reply remotefs.Reply, err error) {
		p.pending--
		if !errors.Is(err, errLinkBroke) {
			onReply(reply, err)
		}
	})
}

// awaitTurn is the mount's awaitTurn for requests that change nothing.
func (p *pipeline) awaitTurn() bool {
	const maxPending = 1024
	return p.mount.waitOn(p.link, func() bool { return p.mount.renames == 0 && p.pending < maxPending })
}

// finish waits for all replies, and reports whether the link still stands.
func (p *pipeline) finish() bool {
	return p.mount.waitOn(p.link, func() bool { return p.pending == 0 })
}
