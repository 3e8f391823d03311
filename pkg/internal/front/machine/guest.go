package machine

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Guest is a connection to a live VM. Its embedded Client calls the agent.
type Guest struct {
	*agentclient.Client
	VM         *store.VM
	Supervisor *control.Client
}

func newGuest(v *store.VM, supervisor *control.Client) *Guest {
	return &Guest{Client: agentclient.New(supervisor.OpenAgent), VM: v, Supervisor: supervisor}
}

// Close hangs up. The VM runs on.
func (g *Guest) Close() error { return g.Supervisor.Close() }

// Connect returns a connection to a live VM. A suspended one is woken first, so
// that an idle limit costs its user only a moment.
func (h *Host) Connect(ctx context.Context, v *store.VM) (*Guest, error) {
	if err := h.wake(ctx, v); err != nil {
		return nil, err
	}
	if !v.Status.State.Live() {
		return nil, NotRunning(v)
	}
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return nil, explain(v, err)
	}
	return newGuest(v, supervisor), nil
}

// wake starts a VM that is suspended. One that is at rest only between two steps of another
// operation, such as a revert, is left to that.
func (h *Host) wake(ctx context.Context, v *store.VM) error {
	// Resuming a VM that runs counts as a use, and waits out a suspension that has begun.
	if v.Status.State == api.StateRunning && v.Lifetime.IdleSeconds > 0 {
		atRest := func() error { return nil }
		err := h.either(ctx, v, atRest, func(supervisor *control.Client) error { return supervisor.Resume(ctx) })
		if v.Status.State.Live() {
			return err
		}
	}
	if v.Status.State.Live() {
		return nil
	}
	return h.InTurn(ctx, v, "a wake-up (vm_start)", store.InOrder, func(h *Host) error {
		if v.Status.State != api.StateSuspended {
			return nil
		}
		return h.Start(ctx, v, StartOptions{})
	})
}

// Explain turns the error of a call that was cut off into what befell the VM.
func (g *Guest) Explain(err error) error { return explain(g.VM, err) }

func explain(v *store.VM, err error) error {
	if errors.Is(err, control.ErrUnresponsive) {
		return unresponsive(v)
	}
	if !errors.Is(err, control.ErrGone) && !errors.Is(err, wire.ErrBroken) {
		return err
	}
	used := v.Status.Socket
	// A dying VM's lock outlasts its socket by a moment.
	for range 50 {
		if err := v.Reload(); err != nil {
			return errdefs.New(api.CodeWrongState, "%s was deleted while in use", v.Name)
		}
		if v.Status.Failure != nil {
			return v.Status.Failure
		}
		if !v.Status.State.Live() {
			return NotRunning(v)
		}
		if used != "" && v.Status.Socket != used {
			return errdefs.New(api.CodeWrongState, "%s was reverted, restarted or suspended while in use, and is %s again", v.Name, v.Status.State).
				WithHint("See what is left of the work before you repeat it: a command carries on through a suspension.")
		}
		time.Sleep(10 * time.Millisecond)
	}
	if errors.Is(err, control.ErrGone) {
		return unresponsive(v) // it still holds the VM, but its socket has been removed
	}
	return err
}

func unresponsive(v *store.VM) error {
	return errdefs.New(api.CodeTimeout, "%s is stuck: %w", v.Name, control.ErrUnresponsive).
		WithHint("End it with `mirage stop --force %s` (vm_stop with force). Its disk keeps what the guest has synced.", v.Name)
}

// NotRunning is the error for a call that needs a running VM.
func NotRunning(v *store.VM) error {
	if v.Err != nil {
		return broken(v)
	}
	state := string(v.Status.State)
	if v.Status.Reason != "" {
		state += ": " + v.Status.Reason
	}
	return errdefs.New(api.CodeWrongState, "%s is %s", v.Name, state).WithHint("Start it with `mirage start %s` (vm_start).", v.Name)
}

func broken(v *store.VM) error {
	cause := errdefs.From(v.Err)
	if cause.Code == api.CodeUnsupported {
		return cause
	}
	return errdefs.New(api.CodeCorrupt, "%s is broken: %w", v.Name, v.Err).
		WithHint("Its files are untouched in %s. Mend the record there, or delete the VM with `mirage rm %s` (vm_delete).", v.Dir, v.Name)
}

// either runs atRest with the VM claimed if nothing runs it, and otherwise live
// with a connection to its supervisor. The VM may change between the two at any
// time, so it tries again when the supervisor has just gone.
func (h *Host) either(ctx context.Context, v *store.VM, atRest func() error, live func(*control.Client) error) error {
	return h.claimOr(ctx, v, func(*os.File) error { return atRest() }, live)
}

func (h *Host) claimOr(ctx context.Context, v *store.VM, atRest func(claim *os.File) error, live func(*control.Client) error) error {
	for tries := 0; ; tries++ {
		claim, err := v.Claim(ctx)
		if err == nil {
			defer claim.Close()
			return atRest(claim)
		}
		if !errors.Is(err, store.ErrLive) {
			return err
		}
		if v.Err != nil {
			return broken(v)
		}
		supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
		if err == nil {
			err = live(supervisor)
			_ = supervisor.Close()
			_ = v.Reload() // the caller finds out soon enough if it is gone
			return explain(v, err)
		}
		if !errors.Is(err, control.ErrGone) || tries == 200 {
			return explain(v, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
