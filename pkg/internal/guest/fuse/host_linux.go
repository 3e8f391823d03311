package fuse

import (
	"errors"
	"io"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/remotefs"
)

// host is the way to the file server, across any number of streams.
type host struct {
	mu       sync.Mutex
	attached *sync.Cond
	current  *link
	closed   bool
}

// link is one stream. The host's handles are valid only on the link that made them.
type link struct {
	conn *remotefs.Conn
	done chan struct{}
}

var errLinkBroke = errors.New("the stream to the host broke")

func newHost() *host {
	h := &host{}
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

func (h *host) drop(broken *link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.current == broken {
		h.replace(nil)
	}
}

// retry runs exchange until it has run on one link from start to end.
func (h *host) retry(exchange func(*link) (remotefs.Reply, error)) (remotefs.Reply, error) {
	for l := h.await(); l != nil; l = h.await() {
		reply, err := exchange(l)
		if !errors.Is(err, errLinkBroke) {
			return reply, err
		}
		h.drop(l)
	}
	return remotefs.Reply{}, unix.ENOTCONN
}

func (h *host) ask(q remotefs.Request) (remotefs.Reply, error) {
	return h.retry(func(l *link) (remotefs.Reply, error) { return l.ask(q) })
}

func (l *link) ask(q remotefs.Request) (remotefs.Reply, error) {
	if len(q.Path) > remotefs.MaxPath {
		return remotefs.Reply{}, unix.ENAMETOOLONG
	}
	reply, err := l.conn.Call(q)
	switch {
	case err != nil:
		return reply, errLinkBroke
	case reply.Errno != 0:
		return reply, unix.Errno(reply.Errno)
	}
	return reply, nil
}
