package forward

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// Each client of a UDP forward has a flow: its own socket in the guest, by which the server's
// replies find their way back to it.

const (
	// maxFlows is for all of a VM's forwards. A new client ends the flow that has been quiet for
	// longest, since a DNS client takes a new port for each question.
	maxFlows = 128
	// flowIdleTimeout ends a flow in which nothing has passed either way.
	flowIdleTimeout = 90 * time.Second
	// These bound what waits for the guest in one flow. More is dropped.
	maxQueuedDatagrams = 256
	maxQueuedBytes     = 256 << 10
)

type flow struct {
	client      udpClient
	queue       chan []byte
	queuedBytes atomic.Int64
	end         context.CancelFunc
	idle        *time.Timer
	// lastUse is the table's count of datagrams when one last passed here.
	lastUse uint64
}

// flowTable has the flows of one VM.
type flowTable struct {
	idleTimeout time.Duration

	mu        sync.Mutex
	flows     map[udpClient]*flow
	datagrams uint64
}

// find returns a client's flow. If that is new, it returns its context too.
func (t *flowTable) find(ctx context.Context, client udpClient) (found *flow, ofNew context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	found = t.flows[client]
	if found == nil {
		t.makeRoom()
		found = &flow{client: client, queue: make(chan []byte, maxQueuedDatagrams)}
		ofNew, found.end = context.WithCancel(ctx)
		found.idle = time.AfterFunc(t.idleTimeout, func() { t.remove(found) })
		t.flows[client] = found
	}
	t.noteUseLocked(found)
	return found, ofNew
}

func (t *flowTable) makeRoom() {
	if len(t.flows) < maxFlows {
		return
	}
	var quietest *flow
	for _, f := range t.flows {
		if quietest == nil || f.lastUse < quietest.lastUse {
			quietest = f
		}
	}
	t.removeLocked(quietest)
}

func (t *flowTable) noteUse(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.noteUseLocked(f)
}

func (t *flowTable) noteUseLocked(f *flow) {
	t.datagrams++
	f.lastUse = t.datagrams
	f.idle.Reset(t.idleTimeout)
}

func (t *flowTable) remove(f *flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.removeLocked(f)
}

func (t *flowTable) removeLocked(f *flow) {
	f.end()
	f.idle.Stop()
	if t.flows[f.client] == f {
		delete(t.flows, f.client)
	}
}

// enqueue never waits, so that one slow flow does not hold up the socket's other clients.
func (f *flow) enqueue(datagram []byte) {
	size := int64(len(datagram))
	if f.queuedBytes.Load()+size > maxQueuedBytes {
		return
	}
	select {
	case f.queue <- slices.Clone(datagram):
		f.queuedBytes.Add(size)
	default:
	}
}

// serveUDP hands each datagram that a socket gets to its client's flow.
func (s *Set) serveUDP(ctx context.Context, socket *net.UDPConn, forward vm.Forward) {
	buffer := make([]byte, maxDatagram)
	for ctx.Err() == nil {
		datagram, client, err := receive(socket, buffer)
		if err != nil {
			time.Sleep(retryDelay) // closed, or out of buffers for now
			continue
		}
		f, flowCtx := s.udp.find(ctx, client)
		f.enqueue(datagram)
		if flowCtx == nil {
			continue
		}
		go func() {
			defer s.udp.remove(f)
			if err := s.carryFlow(flowCtx, f, forward.GuestPort); flowCtx.Err() == nil {
				s.noteFailure(forward, err)
			}
		}()
	}
}

// carryFlow passes datagrams both ways until ctx ends, and returns why if it stops before.
func (s *Set) carryFlow(ctx context.Context, f *flow, port int) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialTimer := time.AfterFunc(dialTimeout, cancel)
	guest, err := s.dialUDP(ctx, port)
	dialTimer.Stop()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = guest.Close() })
	go func() {
		for {
			select {
			case datagram := <-f.queue:
				f.queuedBytes.Add(-int64(len(datagram)))
				_ = guest.WriteDatagram(datagram) // the read below fails too, and says why
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		datagram, err := guest.ReadDatagram()
		if err != nil {
			return err
		}
		s.udp.noteUse(f)
		f.client.reply(datagram)
	}
}
