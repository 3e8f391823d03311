package machine

import (
	"context"
	"os"

	"github.com/mirage/mirage/pkg/api"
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
func (s *Service) Start(ctx context.Context, v *store.VM, options StartOptions) error {
	atRest := func(claim *os.File) error { return s.startClaimed(ctx, v, claim, options) }
	live := func(supervisor *control.Client) error {
		if v.Status.State == api.StateStarting {
			v.EndTurn() // this call only waits for a start that another has begun
		}
		return supervisor.Resume(ctx)
	}
	return claimOrAttach(ctx, v, atRest, live)
}

func (s *Service) startClaimed(ctx context.Context, v *store.VM, claim *os.File, options StartOptions) error {
	if v.Err != nil {
		return brokenError(v)
	}
	notices, err := s.Adopt(ctx, v)
	if err != nil {
		return err
	}
	supervisor, err := s.Spawner.Spawn(ctx, v, claim, control.Launch{GUI: options.GUI})
	if err != nil {
		return err
	}
	defer supervisor.Close()
	_ = claim.Close() // from here on, the lock is held for exactly as long as the VM lives

	boots := v.Memory == nil
	if boots && v.Config.Boot != vm.BootKernel {
		v.EndTurn() // a system with its own boot loader can take many minutes, or never answer
	}
	if boots && v.Files.Seed != "" && v.Config.Agent {
		// This is terse because a terminal cuts a step off at its width.
		const waiting = "Waiting for the agent (no cloud-init? Stop it by force, then prep it)"
		step := progress.Begin(ctx, waiting, 0)
		defer step.End()
	}
	if err := supervisor.Ready(ctx); err != nil {
		return explain(v, err)
	}
	err = v.Reload()
	v.Status.Notices = append(notices, v.Status.Notices...)
	return err
}

// Pause halts a running VM's processors.
func (s *Service) Pause(ctx context.Context, v *store.VM) error {
	return Dispatch(ctx, v, Cases{
		AtRest: func() error { return NotRunning(v) },
		Live:   func(supervisor *control.Client) error { return supervisor.Pause(ctx) },
	})
}

// Resume lets a paused or suspended VM carry on.
func (s *Service) Resume(ctx context.Context, v *store.VM) error {
	if !v.Status.State.Live() && v.Status.State != api.StateSuspended {
		return NotRunning(v)
	}
	return s.Start(ctx, v, StartOptions{})
}

// Suspend saves a live VM's memory to disk, and frees the host's memory that it held.
func (s *Service) Suspend(ctx context.Context, v *store.VM) error {
	return Dispatch(ctx, v, Cases{
		AtRest: func() error {
			if v.Status.State == api.StateSuspended {
				return nil
			}
			return NotRunning(v)
		},
		Live: func(supervisor *control.Client) error { return supervisor.Suspend(ctx) },
	})
}
