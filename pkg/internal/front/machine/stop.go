package machine

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	// powerCutTimeout is how long a supervisor has to cut the power before it is killed.
	powerCutTimeout = 3 * time.Second
	// deathTimeout is how long killed processes may take to let go of their VM.
	deathTimeout = 10 * time.Second
)

// Stopped says what a stop has cost.
type Stopped struct {
	// PowerCut says that a guest which was asked to shut down did not do so in time.
	PowerCut bool
	// MemoryDropped says that a suspended guest lost its memory without shutting down.
	MemoryDropped bool
	// Killed says that the supervisor did not answer, and was killed.
	Killed bool
}

// Stop brings a VM from any state to stopped. Unless it is forced, the guest shuts down
// in order, and a suspended one is woken for that.
func (h *Host) Stop(ctx context.Context, v *store.VM, force bool) (Stopped, error) {
	if force {
		return h.forceStop(ctx, v)
	}
	var stopped Stopped
	// The idle limit can suspend the VM at any moment, so look again after each step.
	for {
		err := h.either(ctx, v,
			func() error {
				if v.Memory != nil {
					return nil
				}
				return markStopped(v)
			},
			func(supervisor *control.Client) (err error) {
				stopped.PowerCut, err = supervisor.Stop(ctx, false)
				return err
			})
		if err != nil || v.Memory == nil || v.Role != store.Kept {
			return stopped, err
		}
		if err := h.Start(ctx, v, StartOptions{}); err != nil {
			return stopped, cannotWake(v, err)
		}
		stopped.MemoryDropped = !v.Status.Restored
	}
}

func cannotWake(v *store.VM, err error) error {
	return errdefs.New(errdefs.From(err).Code, "%s is suspended, and could not be woken to shut down: %w", v.Name, err).
		WithHint("Leave it suspended, or drop its memory with `mirage stop --force %s` (vm_stop with force).", v.Name)
}

func (h *Host) forceStop(ctx context.Context, v *store.VM) (stopped Stopped, err error) {
	stopped.Killed, err = h.cutPower(ctx, v, func() error {
		if v.Role != store.Kept {
			return v.Destroy(ctx)
		}
		stopped.MemoryDropped = v.Memory != nil
		err := markStopped(v)
		if errdefs.Is(err, api.CodeNoSpace) && v.Memory == nil {
			return nil // The power is off. Only the record still calls that a crash.
		}
		return err
	})
	if v.Role != store.Kept && errdefs.Is(err, api.CodeNotFound) {
		return stopped, nil // its supervisor has destroyed it
	}
	return stopped, err
}

// markStopped drops the memory of a claimed VM, and whatever is left of a crash.
func markStopped(v *store.VM) error {
	if v.Err != nil {
		return broken(v)
	}
	if v.Status.State == api.StateStopped {
		return nil
	}
	defer v.Tidy()
	return v.Update(func(r *store.Record) {
		r.Memory = nil
		r.Status = store.Status{State: api.StateStopped}
	})
}

// cutPower runs change with the VM claimed, and ends a live VM to get there. It reports
// whether that took killing the supervisor.
func (h *Host) cutPower(ctx context.Context, v *store.VM, change func() error) (killed bool, err error) {
	killed, err = killUnrecorded(ctx, v)
	if err != nil {
		return killed, err
	}
	for {
		release, err := v.Seize(ctx)
		if err == nil {
			defer release()
			return killed, change()
		}
		if !errors.Is(err, store.ErrLive) {
			return killed, err
		}
		if askToCutPower(ctx, v) == nil {
			continue
		}
		if ctx.Err() != nil {
			return killed, context.Cause(ctx)
		}
		killed = v.Claimed()
		if err := kill(ctx, v); err != nil {
			return killed, err
		}
	}
}

func askToCutPower(ctx context.Context, v *store.VM) error {
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return err
	}
	defer supervisor.Close()
	ctx, cancel := context.WithTimeout(ctx, powerCutTimeout)
	defer cancel()
	_, err = supervisor.Stop(ctx, true)
	return err
}

// kill ends a VM's supervisor, and returns when its hypervisor has gone too.
func kill(ctx context.Context, v *store.VM) error {
	if err := control.Kill(v.ClaimPath(), v.Status.Socket); err != nil {
		return err
	}
	stuck := errdefs.New(api.CodeTimeout, "a process still holds %s, %s after its supervisor was killed", v.Name, deathTimeout).
		WithHint("Find it with `lsof %s`. One that cannot be killed waits for a disk or a network file system.", v.ClaimPath())
	ctx, cancel := context.WithTimeoutCause(ctx, deathTimeout, stuck)
	defer cancel()
	for v.Claimed() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
}
