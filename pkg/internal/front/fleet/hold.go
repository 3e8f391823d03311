package fleet

import (
	"cmp"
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
	return cmp.Or(vm.CheckName(id), os.MkdirAll(home.TicketsDir(), 0o700))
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
			return evacuate(local, v)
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
func evacuate(local op.Caller, v *store.VM) error {
	ctx, cancel := context.WithTimeout(context.Background(), suspendTime)
	defer cancel()
	req := op.Request{Client: op.Client{Name: "nomad"}}
	_, err := op.Invoke(ctx, local, req, api.VMSuspend, api.SuspendArgs{Name: v.ID})
	// The endpoint may have suspended it first, and a stop would then drop its memory.
	if err == nil || v.Reload() != nil || !v.Status.State.Live() {
		return nil //nolint:nilerr // it no longer runs, which was the aim
	}
	_, err = op.Invoke(ctx, local, req, api.VMStop, api.StopArgs{Name: v.ID, Force: v.Role != store.Kept})
	return err
}
