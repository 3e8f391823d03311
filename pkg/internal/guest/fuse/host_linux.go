package fuse

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// host is the way to the file server, across any number of streams.
type host struct {
	mu       sync.Mutex
	attached *sync.Cond
	current  *link
	closed   bool

	// pending has the changes that wait for a reply, each with its outcome if that
	// came with a later stream.
	pending map[uint32]*remotefs.Outcome
	lastID  uint32
}

// link is one stream. The host's handles are valid only on the link that made them.
type link struct {
	conn *remotefs.Conn
	done chan struct{}
}

var errLinkBroke = errors.New("the stream to the host broke")

func newHost() *host {
	// The host may still have outcomes from before a reboot, so the IDs start anywhere.
	var start [4]byte
	_, _ = rand.Read(start[:])
	h := &host{pending: map[uint32]*remotefs.Outcome{}, lastID: binary.LittleEndian.Uint32(start[:])}
	h.attached = sync.NewCond(&h.mu)
	return h
}

func (h *host) attach(stream io.ReadWriter) <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := &link{conn: remotefs.NewConn(stream), done: make(chan struct{})}
	h.replace(next)
	if h.closed {
		h.replace(nil)
	}
	return next.done
}

func (h *host) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.replace(nil)
}

func (h *host) isClosed() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.closed
}

func (h *host) replace(next *link) {
	if h.current != nil {
		close(h.current.done)
	}
	h.current = next
	h.attached.Broadcast()
}

// await returns the current link, or nil once the mount is closed.
func (h *host) await() *link {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.current == nil && !h.closed {
		h.attached.Wait()
	}
	return h.current
}

// currentLink is await without the wait. It is nil while no stream is attached.
func (h *host) currentLink() *link {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current
}

func (h *host) drop(broken *link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == broken {
		h.replace(nil)
	}
}

// beginChange returns the ID of a new change, which is pending until endChange.
func (h *host) beginChange() uint32 {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastID = max(h.lastID+1, 1) // zero is no ID
	h.pending[h.lastID] = nil
	return h.lastID
}

func (h *host) endChange(id uint32) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pending, id)
}

// settle takes the outcomes of pending changes whose replies were lost. It comes
// before the next stream is attached.
func (h *host) settle(outcomes []remotefs.Outcome) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, outcome := range outcomes {
		if _, isPending := h.pending[outcome.ID]; isPending {
			h.pending[outcome.ID] = &outcome
		}
	}
}

func (h *host) outcome(id uint32) *remotefs.Outcome {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.pending[id]
}

// sender sends a request on one link, after whatever must come first there.
type sender func(*link, remotefs.Request) (remotefs.Reply, error)

// retry calls send with one link after another until the request has been answered.
// A change that the host has made is not sent again, even if its reply was lost.
func (h *host) retry(q remotefs.Request, send sender) (remotefs.Reply, error) {
	if q.Changes() {
		q.ID = h.beginChange()
		defer h.endChange(q.ID)
	}
	for l := h.await(); l != nil; l = h.await() {
		if outcome := h.outcome(q.ID); outcome != nil {
			return remotefs.Reply{Attr: outcome.Attr}, errorOf(outcome.Errno)
		}
		reply, err := send(l, q)
		if !errors.Is(err, errLinkBroke) {
			return reply, err
		}
		h.drop(l)
	}
	return remotefs.Reply{}, unix.ENOTCONN
}

func (h *host) ask(q remotefs.Request) (remotefs.Reply, error) {
	return h.retry(q, (*link).ask)
}

func (l *link) ask(q remotefs.Request) (remotefs.Reply, error) {
	if len(q.Path) > remotefs.MaxPath {
		return remotefs.Reply{}, unix.ENAMETOOLONG
	}
	reply, err := l.conn.Call(q)
	if err != nil {
		return reply, errLinkBroke
	}
	return reply, errorOf(reply.Errno)
}

func errorOf(errno uint32) error {
	if errno == 0 {
		return nil
	}
	return unix.Errno(errno)
}
