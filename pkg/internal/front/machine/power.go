package machine

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// StartOptions are the choices of one start.
type StartOptions struct {
	GUI bool
}

// Start brings a VM from any state to running, and returns once commands can
// run or it is known that the guest has no agent.
func (h *Host) Start(ctx context.Context, v *store.VM, options StartOptions) error {
	return h.claimOr(ctx, v,
		func(claim *os.File) error {
			if v.Err != nil {
				return broken(v)
			}
			notices, err := h.tryAdoptVM(ctx, v)
			if err != nil {
				return err
			}
			supervisor, err := h.spawn(ctx, v, claim, control.Launch{GUI: options.GUI})
			if err != nil {
				return err
			}
			defer supervisor.Close()
			_ = claim.Close() // from here on the lock stands for the supervisor's life
			if v.Config.Boot != vm.BootKernel && v.Memory == nil {
				v.EndTurn() // a system of its own can take many minutes, or never answer
			}
			if v.Files.Seed != "" && v.Config.Agent && v.Memory == nil {
				// A terminal cuts a step off at its width.
				defer progress.Begin(ctx, "Waiting for the agent (no cloud-init? mirage stop --force, then prep)", 0).End()
			}
			if err := supervisor.Ready(ctx); err != nil {
				return explain(v, err)
			}
			err = v.Reload()
			v.Status.Notices = append(notices, v.Status.Notices...)
			return err
		},
		func(supervisor *control.Client) error {
			if v.Status.State == api.StateStarting {
				v.EndTurn() // this only waits for another's start
			}
			return supervisor.Resume(ctx)
		})
}

// Pause halts a running VM's processors.
func (h *Host) Pause(ctx context.Context, v *store.VM) error {
	return h.either(ctx, v, func() error { return NotRunning(v) }, func(s *control.Client) error { return s.Pause(ctx) })
}

// Resume lets a paused or suspended VM carry on.
func (h *Host) Resume(ctx context.Context, v *store.VM) error {
	if !v.Status.State.Live() && v.Status.State != api.StateSuspended {
		return NotRunning(v)
	}
	return h.Start(ctx, v, StartOptions{})
}

// Suspend saves a live VM's memory to disk and frees what it held.
func (h *Host) Suspend(ctx context.Context, v *store.VM) error {
	return h.either(ctx, v,
		func() error {
			if v.Status.State == api.StateSuspended {
				return nil
			}
			return NotRunning(v)
		},
		func(supervisor *control.Client) error { return supervisor.Suspend(ctx) })
}

// AtRest runs change with the VM claimed. It refuses a live VM, and doing names
// the change for that error.
func (h *Host) AtRest(ctx context.Context, v *store.VM, doing string, change func() error) error {
	return h.either(ctx, v, change, func(*control.Client) error {
		return errdefs.New(api.CodeWrongState, "%s is %s, and must be stopped to %s", v.Name, v.Status.State, doing).
			WithHint("Stop it with `mirage stop %s` (vm_stop).", v.Name)
	})
}
