package guestnet

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Listener is a TCP port or a Unix socket that is open inside a guest.
type Listener struct {
	// Port is what the guest says that it listens on. It is zero for a socket.
	Port uint16

	caller op.Caller
	vm     string
	call   *call
	// announced is closed when the call has ended, and err then says why.
	announced chan wire.Accepted
	err       error
	closed    atomic.Bool
}

// Listen opens a listener, which is on the guest's loopback unless the address names a host.
// ctx bounds only the opening.
func Listen(ctx context.Context, caller op.Caller, vm string, address api.GuestAddress) (*Listener, error) {
	var listening wire.Listening
	call, err := begin(ctx, caller, api.VMListen, api.ListenArgs{Name: vm, GuestAddress: address}, &listening)
	if err != nil {
		return nil, err
	}
	l := &Listener{
		Port:      uint16(listening.Port),
		caller:    caller,
		vm:        vm,
		call:      call,
		announced: make(chan wire.Accepted),
	}
	go l.receive()
	return l, nil
}

func (l *Listener) receive() {
	defer panics.Log()
	defer close(l.announced)
	defer l.call.abort()
	for {
		var accepted wire.Accepted
		if l.err = l.call.Receive(&accepted); l.err != nil {
			return
		}
		l.announced <- accepted
	}
}

// Accept waits for a connection. from is zero for a Unix socket.
func (l *Listener) Accept(ctx context.Context) (_ Conn, from netip.AddrPort, _ error) {
	for {
		select {
		case <-ctx.Done():
			return nil, from, context.Cause(ctx)
		case accepted, open := <-l.announced:
			if l.closed.Load() {
				return nil, from, net.ErrClosed
			}
			if !open {
				return nil, from, l.err
			}
			conn, err := dial(ctx, l.caller, api.DialArgs{Name: l.vm, Accepted: accepted.ID})
			if errdefs.Is(err, api.CodeUnavailable) {
				continue // It has waited too long, and the guest has dropped it.
			}
			return conn, netip.AddrPortFrom(accepted.From.WithZone(""), accepted.FromPort), err
		}
	}
}

// Close returns when the guest has freed the port or removed the socket, or has taken too long
// over that. Accepted connections stay open.
func (l *Listener) Close() {
	if !l.closed.Swap(true) {
		go l.call.limitLinger()
		go l.call.hangUp()
	}
	for range l.announced { //nolint:revive // The guest drops these connections as it ends the call.
	}
}
