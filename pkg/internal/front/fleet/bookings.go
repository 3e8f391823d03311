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

// bookings are the tickets of one call on a host. hold.go describes their files.
type bookings struct {
	home store.Home
	// ask puts a question to the front.
	ask func(context.Context, json.RawMessage) (json.RawMessage, error)

	mu sync.Mutex
	// brought came with the call, and is zero once a VM has taken it.
	brought Ticket
	// locks has the locked file of each ticket, by its id.
	locks map[string]*os.File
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

// open makes a ticket's file and locks it, which tells Hold that the call is under way.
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
	b.releaseOldTicket(v)
	// A helper ends before the VM that it prepares starts, so both can use one ticket.
	reusable := v.Role == store.Helper
	ticket, ok := b.takeBrought(v.Config.Hardware, reusable)
	if !ok {
		ticket = Ticket{
			ID:       vm.NewID(),
			VM:       v.Name,
			OS:       v.Config.OS,
			CPUs:     v.Config.CPUs,
			MemoryMB: v.Config.MemoryMB,
		}
		if err := b.request(ctx, ticket, reusable); err != nil {
			return err
		}
	}
	return os.WriteFile(ticketPath(b.home, ticket.ID), []byte(v.Dir), 0o600)
}

// takeBrought returns the ticket that came with the call, if it is free and large enough.
func (b *bookings) takeBrought(hardware vm.Hardware, reusable bool) (ticket Ticket, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ticket = b.brought
	if !ticket.covers(hardware) {
		b.brought = Ticket{}
		if ticket.ID != "" {
			// Give its room back, which the larger ticket may need.
			_ = b.locks[ticket.ID].Close()
		}
		return Ticket{}, false
	}
	if !reusable {
		b.brought = Ticket{}
	}
	return ticket, true
}

// request books a new ticket. A reusable one is kept for the call's next VM.
func (b *bookings) request(ctx context.Context, ticket Ticket, reusable bool) error {
	if err := b.open(ticket.ID); err != nil {
		return err
	}
	if err := b.await(ctx, ticket); err != nil {
		_ = os.Remove(ticketPath(b.home, ticket.ID))
		return err
	}
	if reusable {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.brought = ticket
	}
	return nil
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

// releaseOldTicket takes a VM out of the ticket of its last start. If the VM stopped only
// briefly, that ticket's Hold has not noticed, and would keep the room booked a second time.
func (b *bookings) releaseOldTicket(v *store.VM) {
	entries, _ := os.ReadDir(b.home.TicketsDir())
	for _, entry := range entries {
		path := ticketPath(b.home, entry.Name())
		vmDir, _ := os.ReadFile(path)
		if string(vmDir) == v.Dir {
			_ = os.Truncate(path, 0)
		}
	}
}
