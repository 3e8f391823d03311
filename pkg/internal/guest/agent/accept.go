package agent

import (
	"crypto/rand"
	"net/netip"
	"os"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	// maxWaiting is how many connections of a listener may wait for the host. Others stay in the
	// kernel's queue.
	maxWaiting = 64
	// pickUpTimeout is how long each of them waits.
	pickUpTimeout = time.Minute
)

// acceptedTable holds the connections that the host has been told of, by their ids.
type acceptedTable struct {
	mu   sync.Mutex
	byID map[string]chan socket
}

func (s *Server) listen(c *call, request wire.Address) error {
	if err := checkAddress(request); err != nil {
		return err
	}
	account, err := s.account(request.User)
	if err != nil {
		return err
	}
	open := listenOnPort
	if request.Socket != "" {
		open = listenOnSocket
	}
	l, err := open(request, account)
	if err != nil {
		return err
	}
	defer l.close()
	if err := c.Send(&wire.Listening{Port: l.port}); err != nil {
		return err
	}
	ended := make(chan struct{})
	defer close(ended)
	for _, listening := range l.sockets {
		go s.accepted.announceAll(c, listening, ended)
	}
	c.awaitHangUp()
	return nil
}

// announceAll tells the host of each connection, until the call has ended.
func (t *acceptedTable) announceAll(c *call, listening *os.File, ended <-chan struct{}) {
	waiting := make(chan struct{}, maxWaiting)
	for {
		select {
		case waiting <- struct{}{}:
		case <-ended:
			return
		}
		conn, from, err := accept(listening)
		if err != nil {
			// The agent may be out of descriptors for a moment.
			time.Sleep(100 * time.Millisecond)
			<-waiting
			if isClosed(ended) {
				return
			}
			continue
		}
		go func() {
			t.offer(c, conn, from, ended)
			<-waiting
		}()
	}
}

func isClosed(ended <-chan struct{}) bool {
	select {
	case <-ended:
		return true
	default:
		return false
	}
}

// offer announces a connection, and closes it unless the host picks it up.
func (t *acceptedTable) offer(c *call, conn socket, from netip.AddrPort, ended <-chan struct{}) {
	id := rand.Text()
	handover := make(chan socket)
	t.mu.Lock()
	if t.byID == nil {
		t.byID = map[string]chan socket{}
	}
	t.byID[id] = handover
	t.mu.Unlock()
	defer close(handover)
	defer t.take(id)

	// If this fails, the call is about to end.
	_ = c.Send(&wire.Accepted{ID: id, From: from.Addr(), FromPort: from.Port()})
	select {
	case handover <- conn:
		return
	case <-ended:
	case <-time.After(pickUpTimeout):
	}
	_ = conn.Close()
}

// take removes a connection from the table. It returns nil if that is not there.
func (t *acceptedTable) take(id string) <-chan socket {
	t.mu.Lock()
	defer t.mu.Unlock()
	handover := t.byID[id]
	delete(t.byID, id)
	return handover
}

func (s *Server) pickUp(c *call, request wire.PickUp) error {
	if handover := s.accepted.take(request.ID); handover != nil {
		if conn, ok := <-handover; ok {
			return relay(c, conn)
		}
	}
	return errdefs.New(api.CodeUnavailable, "no such connection is waiting in the guest")
}
