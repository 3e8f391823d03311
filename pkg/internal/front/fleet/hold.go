package fleet

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// On a host, a ticket is a file in tickets/. It names the folder of the VM that
// uses it, and the call that brought it holds a lock on it. Hold locks a second
// file beside it, to say that the room is booked.
func ticketPath(home store.Home, id string) string { return filepath.Join(home.TicketsDir(), id) }
func bookedPath(home store.Home, id string) string { return ticketPath(home, id) + ".booked" }

// prepareTicket checks an id that came from another machine, and makes its folder.
func prepareTicket(home store.Home, id string) error {
	if err := vm.CheckName(id); err != nil {
		return err
	}
	return os.MkdirAll(home.TicketsDir(), 0o700)
}

const (
	// ticketGrace is how long a booking waits for the call that it is for.
	ticketGrace = 15 * time.Second
	ticketPoll  = 100 * time.Millisecond
)

// Hold is the task of a VM's allocation. It lasts while the ticket's call or its
// VM does. If Nomad ends it first, as in a drain, it suspends the VM.
func Hold(ctx context.Context, home store.Home, local op.Caller, id string) error {
	if err := prepareTicket(home, id); err != nil {
		return err
	}
	booked, err := hostfs.Lock(ctx, bookedPath(home, id))
	if err != nil {
		return err
	}
	defer booked.Close()
	defer os.Remove(booked.Name())

	path := ticketPath(home, id)
	began := time.Now()
	for {
		// The lock is tested first. The VM is live before its call ends, so in this order
		// one of the two is always seen.
		inCall := hostfs.Held(path)
		vmDir, err := os.ReadFile(path)
		v := liveVM(home, string(vmDir))
		// The call makes the file, and may arrive after this task has started.
		callMayCome := err != nil && time.Since(began) <= ticketGrace
		if !inCall && v == nil && !callMayCome {
			_ = os.Remove(path)
			return nil
		}
		select {
		case <-ctx.Done():
			if v == nil {
				return nil
			}
			err := evacuate(local, v)
			_ = os.Remove(path)
			return err
		case <-time.After(ticketPoll):
		}
	}
}

// liveVM returns the VM in a folder, or nil if there is none or it is not live.
func liveVM(home store.Home, dir string) *store.VM {
	if dir == "" {
		return nil
	}
	v, err := home.Load(dir)
	if err != nil || !v.Status.State.Live() {
		return nil
	}
	return v
}

// evacuate suspends a VM, or stops one that cannot be.
func evacuate(local op.Caller, v *store.VM) error {
	ctx, cancel := context.WithTimeout(context.Background(), suspendTimeout)
	defer cancel()
	req := op.Request{Client: op.Client{Name: "nomad"}}
	_, err := op.Invoke(ctx, local, req, api.VMSuspend, api.SuspendArgs{Name: v.ID})
	// The endpoint may have suspended it first, and a stop would then drop its memory.
	if err == nil || v.Reload() != nil || !v.Status.State.Live() {
		return nil //nolint:nilerr // it no longer runs, which was the aim
	}
	stop := api.StopArgs{Name: v.ID, Force: v.Role != store.Kept}
	_, err = op.Invoke(ctx, local, req, api.VMStop, stop)
	return err
}
