package fleet

import (
	"cmp"
	"context"
	"os"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/internal/catalog"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/relay"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// On a host, a ticket is a file in tickets/. It names the folder of the VM that
// uses it, and the call that brought it holds a lock on it. Hold locks a second
// file beside it, to say that the room is booked.
func ticketPath(home store.Home, id string) string { return home.Path("tickets", id) }
func bookedPath(home store.Home, id string) string { return ticketPath(home, id) + ".booked" }

const (
	// ticketGrace is how long a booking waits for the call that it is for.
	ticketGrace = 15 * time.Second
	ticketPoll  = 100 * time.Millisecond
)

// Hold is the task of a VM's allocation. It lasts while the ticket's call or its
// VM does. If Nomad ends it first, as in a drain, it suspends the VM.
func Hold(ctx context.Context, home store.Home, id string) error {
	if err := cmp.Or(vm.CheckName(id), os.MkdirAll(home.Path("tickets"), 0o700)); err != nil {
		return err
	}
	booked, err := hostfs.Lock(ctx, bookedPath(home, id))
	if err != nil {
		return err
	}
	defer booked.Close()
	defer os.Remove(booked.Name())

	for began := time.Now(); ; {
		inCall := hostfs.Held(ticketPath(home, id)) // asked first, since the VM is live before the call ends
		dir, err := os.ReadFile(ticketPath(home, id))
		v := liveVM(home, string(dir))
		if !inCall && v == nil && (err == nil || time.Since(began) > ticketGrace) {
			_ = os.Remove(ticketPath(home, id))
			return nil
		}
		select {
		case <-ctx.Done():
			if v == nil {
				return nil
			}
			defer os.Remove(ticketPath(home, id))
			return evacuate(v)
		case <-time.After(ticketPoll):
		}
	}
}

func liveVM(home store.Home, dir string) *store.VM {
	if v, err := home.Load(dir); dir != "" && err == nil && v.Status.State.Live() {
		return v
	}
	return nil
}

// evacuate suspends a VM, or stops one that cannot be.
func evacuate(v *store.VM) error {
	ctx, cancel := context.WithTimeout(context.Background(), suspendTime)
	defer cancel()
	local, err := catalog.ForCommand(nil)
	if err != nil {
		return err
	}
	req := op.Request{Client: op.Client{Name: "nomad"}}
	_, err = catalog.Suspend.Invoke(ctx, local, req, catalog.SuspendArgs{Name: v.ID})
	// The endpoint may have suspended it first, and a stop would then drop its memory.
	if err == nil || v.Reload() != nil || !v.Status.State.Live() {
		return nil //nolint:nilerr // it no longer runs, which was the aim
	}
	_, err = catalog.Stop.Invoke(ctx, local, req, catalog.StopArgs{Name: v.ID, Force: v.Role != store.Kept})
	return err
}

// bookings are the tickets of one call on a host.
type bookings struct {
	home store.Home

	mu sync.Mutex
	// brought came with the call, and is zero once a VM has taken it.
	brought Ticket
	locks   map[string]*os.File
}

func (b *bookings) open(id string) error {
	if err := cmp.Or(vm.CheckName(id), os.MkdirAll(b.home.Path("tickets"), 0o700)); err != nil {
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

// admit gives a VM that is about to start the ticket that came with the call, if
// that is free and large enough. Otherwise it has the front book room here.
func (b *bookings) admit(ctx context.Context, v *store.VM) error {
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
	err := relay.Tell(ctx, ticket)
	for err == nil && !hostfs.Held(bookedPath(b.home, ticket.ID)) {
		time.Sleep(10 * time.Millisecond)
		err = ctx.Err()
	}
	if err != nil {
		_ = os.Remove(ticketPath(b.home, ticket.ID))
	} else if reusable {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.brought = ticket
	}
	return err
}

// releaseOld parts a VM from the ticket of its last start, whose Hold may not have
// noticed so short a stop.
func (b *bookings) releaseOld(v *store.VM) {
	paths, _ := os.ReadDir(b.home.Path("tickets"))
	for _, path := range paths {
		if dir, _ := os.ReadFile(ticketPath(b.home, path.Name())); string(dir) == v.Dir {
			_ = os.Truncate(ticketPath(b.home, path.Name()), 0)
		}
	}
}
