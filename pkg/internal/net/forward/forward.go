// Package forward carries TCP connections and UDP datagrams from ports of the host to ports in a guest.
package forward

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/net/splice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// maxConnections is for all of a VM's forwards. More wait their turn.
	maxConnections = 256
	dialTimeout    = 30 * time.Second
	retryDelay     = 100 * time.Millisecond
	// reportInterval is the least time between two reports of one forward's failures.
	reportInterval = 10 * time.Second
)

// Dial connects to a port in the guest.
type Dial[Conn any] func(ctx context.Context, port int) (Conn, error)

// DatagramConn is a UDP socket in the guest that talks to one port there.
type DatagramConn interface {
	io.Closer
	WriteDatagram(datagram []byte) error
	// ReadDatagram returns bytes that last until the next read.
	ReadDatagram() ([]byte, error)
}

// Set is the forwards of one running VM.
type Set struct {
	dialTCP Dial[io.ReadWriteCloser]
	dialUDP Dial[DatagramConn]
	report  func(vm.Forward, error)
	udp     flowTable
	// slots has an element for each connection that is being carried.
	slots chan struct{}

	mu sync.Mutex
	// open has the function that closes each open forward.
	open map[vm.Forward]func()
	// closed holds why each of the other wanted forwards is not open.
	closed map[vm.Forward]error
	// reported holds when a forward's failure was last reported.
	reported map[vm.Forward]time.Time
}

// NewSet returns an empty set. report is told when a client could not be put through to the
// guest, but not each time.
func NewSet[TCP io.ReadWriteCloser, UDP DatagramConn](
	dialTCP Dial[TCP], dialUDP Dial[UDP], report func(vm.Forward, error),
) *Set {
	return &Set{
		dialTCP:  func(ctx context.Context, port int) (io.ReadWriteCloser, error) { return dialTCP(ctx, port) },
		dialUDP:  func(ctx context.Context, port int) (DatagramConn, error) { return dialUDP(ctx, port) },
		report:   report,
		udp:      flowTable{idleTimeout: flowIdleTimeout, flows: map[udpClient]*flow{}},
		slots:    make(chan struct{}, maxConnections),
		open:     map[vm.Forward]func(){},
		reported: map[vm.Forward]time.Time{},
	}
}

// Apply opens and closes forwards until just the wanted ones are open. Closing one ends its
// connections. A forward that cannot be opened does not hold up the others. Each call tries
// it again, but only the first returns its error; Closed lists it from then on.
func (s *Set) Apply(wanted []vm.Forward) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for forward, stop := range s.open {
		if !slices.Contains(wanted, forward) {
			stop()
			delete(s.open, forward)
			delete(s.reported, forward)
		}
	}
	var failures []error
	closed := map[vm.Forward]error{}
	for _, forward := range wanted {
		if s.open[forward] != nil {
			continue
		}
		if err := s.start(forward); err != nil {
			closed[forward] = err
			if s.closed[forward] == nil {
				failures = append(failures, err)
			}
		}
	}
	s.closed = closed
	return errors.Join(failures...)
}

// Closed returns the wanted forwards that are not open, in order of address.
func (s *Set) Closed() (closed []vm.ClosedForward) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for forward, cause := range s.closed {
		closed = append(closed, vm.ClosedForward{Forward: forward, Cause: cause.Error()})
	}
	slices.SortFunc(closed, func(a, b vm.ClosedForward) int {
		return strings.Compare(a.String(), b.String())
	})
	return closed
}

func (s *Set) start(forward vm.Forward) error {
	opened, err := listen(forward)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	for _, listener := range opened.tcp {
		go s.accept(ctx, listener, forward)
	}
	for _, socket := range opened.udp {
		go s.serveUDP(ctx, socket, forward)
	}
	s.open[forward] = func() {
		cancel()
		opened.close()
	}
	return nil
}

func (s *Set) accept(ctx context.Context, listener net.Listener, forward vm.Forward) {
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			time.Sleep(retryDelay) // closed, or out of descriptors for now
			continue
		}
		select {
		case s.slots <- struct{}{}:
			go func() {
				defer func() { <-s.slots }()
				s.carry(ctx, client, forward)
			}()
		case <-ctx.Done():
			splice.Abort(client)
		}
	}
}

// carry connects one client to the guest, and copies both ways until they are done.
func (s *Set) carry(ctx context.Context, client net.Conn, forward vm.Forward) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialTimer := time.AfterFunc(dialTimeout, cancel)
	guest, err := s.dialTCP(ctx, forward.GuestPort)
	dialTimer.Stop()
	if err != nil {
		s.noteFailure(forward, err)
		splice.Abort(client)
		return
	}
	context.AfterFunc(ctx, func() {
		_ = client.Close()
		_ = guest.Close()
	})
	splice.Join(client, guest)
}

// noteFailure keeps a client that tries again and again from filling the log.
func (s *Set) noteFailure(forward vm.Forward, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open[forward] == nil || time.Since(s.reported[forward]) < reportInterval {
		return
	}
	s.reported[forward] = time.Now()
	s.report(forward, err)
}
