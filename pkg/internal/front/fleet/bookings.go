package fleet

import (
	"context"
	"encoding/json"
	"os"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// bookings are the tickets of one call on a host.
type bookings struct {
	home store.Home
	// ask puts a question to the front.
	ask func(context.Context, json.RawMessage) (json.RawMessage, error)

	mu sync.Mutex
	// brought came with the call, and is zero once a VM has taken it.
	brought Ticket
	locks   map[string]*os.File
}

// newBookings takes the ticket that a call has brought, if any.
func newBookings(home store.Home, req op.Request) (*bookings, error) {
	if req.Ask == nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "a front has to answer its host's questions")
	}
	b := &bookings{home: home, ask: req.Ask, locks: map[string]*os.File{}}
	if len(req.Ticket) == 0 {
		return b, nil
	}
	if err := json.Unmarshal(req.Ticket, &b.brought); err != nil {
		return nil, err
	}
	if err := b.open(b.brought.ID); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *bookings) open(id string) error {
	if err := prepareTicket(b.home, id); err != nil {
		return err
	}
	// The file must be locked from the moment that Hold can see it.
	lock, err := hostfs.TryLock(ticketPath(b.home, id) + ".new")
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.locks[id] = lock
	return os.Rename(lock.Name(), ticketPath(b.home, id))
}

func (b *bookings) close() {
	for _, lock := range b.locks {
		_ = lock.Close()
	}
}

// Admit gives a VM that is about to start the ticket that came with the call, if
// that is free and large enough. Otherwise it has the front book room here.
func (b *bookings) Admit(ctx context.Context, v *store.VM) error {
	b.releaseOld(v)
	b.mu.Lock()
	ticket := b.brought
	covered := ticket.covers(v.Config.Hardware)
	if v.Role != store.Helper || !covered { // a helper ends before the VM that it prepares starts
		b.brought = Ticket{}
	}
	if !covered && ticket.ID != "" {
		_ = b.locks[ticket.ID].Close() // its room may be the very room that is missing
	}
	b.mu.Unlock()
	if !covered {
		ticket = Ticket{ID: vm.NewID(), VM: v.Name, OS: v.Config.OS, CPUs: v.Config.CPUs, MemoryMB: v.Config.MemoryMB}
		if err := b.request(ctx, ticket, v.Role == store.Helper); err != nil {
			return err
		}
	}
	return os.WriteFile(ticketPath(b.home, ticket.ID), []byte(v.Dir), 0o600)
}

func (b *bookings) request(ctx context.Context, ticket Ticket, reusable bool) error {
	if err := b.open(ticket.ID); err != nil {
		return err
	}
	err := b.await(ctx, ticket)
	if err != nil {
		_ = os.Remove(ticketPath(b.home, ticket.ID))
	} else if reusable {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.brought = ticket
	}
	return err
}

// await has the front book the ticket, and returns when its Hold runs. The wait for room has
// no end, but the wait for a task that Nomad has placed does.
func (b *bookings) await(ctx context.Context, ticket Ticket) error {
	if _, err := b.ask(ctx, op.Encode(question{Room: &ticket})); err != nil {
		return err
	}
	deadline := time.Now().Add(timeouts.scheduling)
	for !hostfs.Held(bookedPath(b.home, ticket.ID)) {
		if time.Now().After(deadline) {
			const format = "Nomad booked room for %s, and has not started its task within %s"
			return errdefs.New(api.CodeUnavailable, format, ticket.VM, timeouts.scheduling).
				WithHint("Check Nomad's client on that host, and `nomad job status %s%s`.", jobPrefix, ticket.ID)
		}
		if err := sleep.For(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

// releaseOld parts a VM from the ticket of its last start, whose Hold may not have
// noticed so short a stop.
func (b *bookings) releaseOld(v *store.VM) {
	paths, _ := os.ReadDir(b.home.TicketsDir())
	for _, path := range paths {
		if dir, _ := os.ReadFile(ticketPath(b.home, path.Name())); string(dir) == v.Dir {
			_ = os.Truncate(ticketPath(b.home, path.Name()), 0)
		}
	}
}
