// Package forward carries connections from ports of the host to ports in a guest.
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
	maxConnections   = 256
	dialTimeout      = 30 * time.Second
	acceptRetryDelay = 100 * time.Millisecond
)

// DialGuest connects to a port on the guest's loopback.
type DialGuest func(ctx context.Context, port int) (io.ReadWriteCloser, error)

// Set is the forwards of one running VM.
type Set struct {
	dial DialGuest
	// slots has an element for each connection that is being carried.
	slots chan struct{}

	mu sync.Mutex
	// open has the function that closes each open forward.
	open map[vm.Forward]func()
	// closed holds why each of the other wanted forwards is not open.
	closed map[vm.Forward]error
}

// NewSet returns an empty set.
func NewSet(dial DialGuest) *Set {
	return &Set{
		dial:  dial,
		slots: make(chan struct{}, maxConnections),
		open:  map[vm.Forward]func(){},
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
		return strings.Compare(a.Address(), b.Address())
	})
	return closed
}

func (s *Set) start(forward vm.Forward) error {
	listeners, err := listen(forward.Bind, forward.HostPort)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	for _, listener := range listeners {
		go s.accept(ctx, listener, forward.GuestPort)
	}
	s.open[forward] = func() {
		cancel()
		listeners.close()
	}
	return nil
}

func (s *Set) accept(ctx context.Context, listener net.Listener, port int) {
	for ctx.Err() == nil {
		client, err := listener.Accept()
		if err != nil {
			time.Sleep(acceptRetryDelay) // closed, or out of descriptors for now
			continue
		}
		select {
		case s.slots <- struct{}{}:
			go func() {
				defer func() { <-s.slots }()
				s.carry(ctx, client, port)
			}()
		case <-ctx.Done():
			splice.Abort(client)
		}
	}
}

// carry connects one client to the guest, and copies both ways until they are done.
func (s *Set) carry(ctx context.Context, client net.Conn, port int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	dialTimer := time.AfterFunc(dialTimeout, cancel)
	guest, err := s.dial(ctx, port)
	dialTimer.Stop()
	if err != nil {
		splice.Abort(client)
		return
	}
	context.AfterFunc(ctx, func() {
		_ = client.Close()
		_ = guest.Close()
	})
	splice.Join(client, guest)
}
