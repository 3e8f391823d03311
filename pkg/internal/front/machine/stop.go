package machine

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/sleep"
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
func (s *Service) Stop(ctx context.Context, v *store.VM, force bool) (Stopped, error) {
	if force {
		return forceStop(ctx, v)
	}
	var stopped Stopped
	shutDown := Cases{
		AtRest: func() error {
			if v.Memory != nil {
				return nil // it is woken below
			}
			return markStopped(v)
		},
		Live: func(supervisor *control.Client) (err error) {
			stopped.PowerCut, err = supervisor.Stop(ctx, false)
			return err
		},
	}
	// The idle limit can suspend the VM at any moment, so look again after each step.
	for {
		if err := Dispatch(ctx, v, shutDown); err != nil {
			return stopped, err
		}
		if v.Memory == nil || v.Role != store.Kept {
			return stopped, nil
		}
		if err := s.Start(ctx, v, StartOptions{}); err != nil {
			return stopped, cannotWakeError(v, err)
		}
		stopped.MemoryDropped = !v.Status.Restored
	}
}

func cannotWakeError(v *store.VM, cause error) error {
	code := errdefs.From(cause).Code
	return errdefs.New(code, "%s is suspended, and could not be woken to shut down: %w", v.Name, cause).
		WithHint("Leave it suspended, or drop its memory with `mirage stop --force %s` (vm_stop with force).", v.Name)
}

func forceStop(ctx context.Context, v *store.VM) (stopped Stopped, err error) {
	stopped.Killed, err = cutPower(ctx, v, func() error {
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
		return brokenError(v)
	}
	if v.Status.State == api.StateStopped {
		return nil
	}
	defer v.RemoveUnusedFiles()
	return v.Update(func(r *store.Record) {
		r.DropMemory()
		r.Status = store.Status{State: api.StateStopped}
	})
}

// cutPower runs change with the VM claimed, and ends a live VM to get there. It reports
// whether that took killing the supervisor.
func cutPower(ctx context.Context, v *store.VM, change func() error) (killed bool, err error) {
	killed, err = killUnrecorded(ctx, v)
	if err != nil {
		return killed, err
	}
	for {
		release, err := v.ClaimToEnd(ctx)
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
	supervisor, err := Attach(v)
	if err != nil {
		return err
	}
	defer supervisor.Close()
	return cutPowerThrough(ctx, supervisor)
}

func cutPowerThrough(ctx context.Context, supervisor *control.Client) error {
	ctx, cancel := context.WithTimeout(ctx, powerCutTimeout)
	defer cancel()
	_, err := supervisor.Stop(ctx, true)
	return err
}

// kill ends a VM's supervisor, and returns when its hypervisor has gone too.
func kill(ctx context.Context, v *store.VM) error {
	if err := control.Kill(v.ClaimPath(), v.Status.Socket); err != nil {
		return err
	}
	stuck := errdefs.New(api.CodeTimeout, "a process still holds %s, %s after its supervisor was killed",
		v.Name, deathTimeout).
		WithHint("Find it with `lsof %s`. One that cannot be killed waits for a disk or a network file system.",
			v.ClaimPath())
	ctx, cancel := context.WithTimeoutCause(ctx, deathTimeout, stuck)
	defer cancel()
	for v.Claimed() {
		if err := sleep.For(ctx, 5*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
