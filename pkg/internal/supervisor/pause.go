package supervisor

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// transit runs one change of a ready machine. Once begun it runs to its end,
// since a front that dies must not leave the machine half-way. Only the waiting
// ends when the hypervisor freezes, and a change does not begin while it is frozen.
func (s *Supervisor) transit(ctx context.Context, change func(context.Context) error) error {
	if err := s.Ready(ctx); err != nil {
		return err
	}
	return s.hypervisorHealth.Wait(func(waiting context.Context) error {
		defer s.activity.begin()()
		s.transition.Lock()
		defer s.transition.Unlock()
		s.pingHypervisor()
		if err := s.checkAlive(); err != nil {
			return err
		}
		if waiting.Err() != nil {
			return context.Cause(waiting)
		}
		if ctx.Err() != nil {
			return context.Cause(ctx) // the caller has been told that it failed
		}
		return change(s.life)
	})
}

// stopProcessors and startProcessors keep a halted guest from counting as a frozen one.
func (s *Supervisor) stopProcessors(ctx context.Context, pauser hypervisor.Pauser) error {
	s.halted.Store(true)
	err := pauser.Pause(ctx)
	s.halted.Store(err == nil)
	return err
}

func (s *Supervisor) startProcessors(ctx context.Context, pauser hypervisor.Pauser) error {
	err := pauser.Resume(ctx)
	s.halted.Store(err != nil)
	return err
}

// ability returns the machine as one of the optional driver interfaces.
func ability[T any](s *Supervisor, verb string) (T, error) {
	machine, ok := s.machine.(T)
	if !ok {
		return machine, errdefs.New(api.CodeUnsupported, "%s cannot %s this machine", s.host.Driver, verb)
	}
	return machine, nil
}

// pauseSyncTimeout is short, since a pause is also how a runaway guest is stopped.
const pauseSyncTimeout = 10 * time.Second

// Pause halts the guest's processors.
func (s *Supervisor) Pause(ctx context.Context) error {
	return s.transit(ctx, func(ctx context.Context) error {
		pauser, err := ability[hypervisor.Pauser](s, "pause")
		if err != nil || s.paused() {
			return err
		}
		// It may never run again: it can be suspended and then stopped, or exported.
		brief, cancel := context.WithTimeout(ctx, pauseSyncTimeout)
		defer cancel()
		synced := s.syncGuest(brief)
		if err := s.pauseWithMounts(ctx, pauser); err != nil {
			return err
		}
		if err := s.setState(api.StatePaused, !synced); err != nil {
			return errors.Join(err, s.resumeWithMounts(ctx, pauser))
		}
		return nil
	})
}

// Resume lets a paused guest run again, with its clock put right.
func (s *Supervisor) Resume(ctx context.Context) error {
	defer s.awaitSuspension() // so that a caller who came too late can wake it
	return s.transit(ctx, func(ctx context.Context) error {
		if !s.paused() {
			return nil
		}
		if err := s.resumeWithMounts(ctx, s.machine.(hypervisor.Pauser)); err != nil {
			return err
		}
		var err error
		if guest := s.agent.client(); guest != nil {
			err = errors.Join(s.setUp(ctx, guest), s.mountAll(ctx, guest))
		}
		return errors.Join(err, s.setState(api.StateRunning, false))
	})
}

// Eject takes the ISO out of the running machine.
func (s *Supervisor) Eject(ctx context.Context) error {
	return s.transit(ctx, func(ctx context.Context) error {
		ejecter, err := ability[hypervisor.Ejecter](s, "eject an ISO from")
		if err != nil {
			return err
		}
		return ejecter.Eject(ctx)
	})
}

func (s *Supervisor) paused() bool { return s.record().Status.State == api.StatePaused }

// setState also records that a paused guest has not synced, so that the next boot says
// so if the guest never runs again.
func (s *Supervisor) setState(state api.State, unsynced bool) error {
	s.log.Info(string(state))
	return s.update(func(r *store.Record) {
		r.Status.State = state
		r.Files.Unsynced = unsynced
	})
}
