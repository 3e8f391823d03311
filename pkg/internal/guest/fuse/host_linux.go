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

// fileServer is the mount's client of the host's file server. It outlasts any one stream.
type fileServer struct {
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

func newFileServer() *fileServer {
	// The host may still have outcomes from before a reboot, so the IDs start anywhere.
	var start [4]byte
	_, _ = rand.Read(start[:])
	s := &fileServer{
		pending: map[uint32]*remotefs.Outcome{},
		lastID:  binary.LittleEndian.Uint32(start[:]),
	}
	s.attached = sync.NewCond(&s.mu)
	return s
}

// attach makes stream the current link. The result is closed when that link is given up.
func (s *fileServer) attach(stream io.ReadWriter) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := &link{conn: remotefs.NewConn(stream), done: make(chan struct{})}
	s.replace(next)
	if s.closed {
		s.replace(nil)
	}
	return next.done
}

func (s *fileServer) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.replace(nil)
}

func (s *fileServer) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

// replace gives up the current link for next, which may be nil. The caller holds s.mu.
func (s *fileServer) replace(next *link) {
	if s.current != nil {
		close(s.current.done)
	}
	s.current = next
	s.attached.Broadcast()
}

// await returns the current link, or nil once the mount is closed.
func (s *fileServer) await() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.current == nil && !s.closed {
		s.attached.Wait()
	}
	return s.current
}

// currentLink is await without the wait. It is nil while no stream is attached.
func (s *fileServer) currentLink() *link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *fileServer) drop(broken *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == broken {
		s.replace(nil)
	}
}

// beginChange returns the ID of a new change, which is pending until endChange.
func (s *fileServer) beginChange() uint32 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID = max(s.lastID+1, 1) // zero is no ID
	s.pending[s.lastID] = nil
	return s.lastID
}

func (s *fileServer) endChange(id uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pending, id)
}

// recordOutcomes notes the outcomes of pending changes whose replies were lost. Call it before
// the next stream is attached.
func (s *fileServer) recordOutcomes(outcomes []remotefs.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, outcome := range outcomes {
		if _, isPending := s.pending[outcome.ID]; isPending {
			s.pending[outcome.ID] = &outcome
		}
	}
}

func (s *fileServer) outcome(id uint32) *remotefs.Outcome {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.pending[id]
}

// sender sends a request on one link, after whatever must come first there.
type sender func(*link, remotefs.Request) (remotefs.Reply, error)

// retry calls send with one link after another until the request has been answered.
// A change that the host has made is not sent again, even if its reply was lost.
func (s *fileServer) retry(request remotefs.Request, send sender) (remotefs.Reply, error) {
	if request.Changes() {
		request.ID = s.beginChange()
		defer s.endChange(request.ID)
	}
	for l := s.await(); l != nil; l = s.await() {
		if outcome := s.outcome(request.ID); outcome != nil {
			return remotefs.Reply{Attr: outcome.Attr}, errorOf(outcome.Errno)
		}
		reply, err := send(l, request)
		if !errors.Is(err, errLinkBroke) {
			return reply, err
		}
		s.drop(l)
	}
	return remotefs.Reply{}, unix.ENOTCONN
}

func (s *fileServer) ask(request remotefs.Request) (remotefs.Reply, error) {
	return s.retry(request, (*link).ask)
}

func (l *link) ask(request remotefs.Request) (remotefs.Reply, error) {
	if len(request.Path) > remotefs.MaxPath {
		return remotefs.Reply{}, unix.ENAMETOOLONG
	}
	reply, err := l.conn.Call(request)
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
