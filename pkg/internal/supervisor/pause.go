package supervisor

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// stopProcessors and startProcessors keep Supervisor.halted up to date, so that the silent
// agent of a halted guest does not count as a frozen one.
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

// pauseSyncTimeout is short, since a pause is also how a runaway guest is stopped.
const pauseSyncTimeout = 10 * time.Second

// Pause halts the guest's processors.
func (s *Supervisor) Pause(ctx context.Context) error {
	return s.runTransition(ctx, func(ctx context.Context) error {
		pauser, err := machineAs[hypervisor.Pauser](s, "pause")
		if err != nil || s.paused() {
			return err
		}
		// Sync now, because the guest may never run again: it can be suspended and then
		// stopped, or exported.
		brief, cancel := context.WithTimeout(ctx, pauseSyncTimeout)
		defer cancel()
		synced := s.syncGuest(brief)
		if err := s.pauseWithMounts(ctx, pauser); err != nil {
			return err
		}
		if err := s.setState(api.StatePaused, !synced); err != nil {
			return errors.Join(err, s.resumeWithMounts(ctx, pauser))
		}
		s.services.SetPaused(true)
		return nil
	})
}

// Resume lets a paused guest run again, with its clock put right.
func (s *Supervisor) Resume(ctx context.Context) error {
	// If the VM is being suspended, return only once it is, so that the caller can wake it.
	defer s.awaitSuspension()
	return s.runTransition(ctx, func(ctx context.Context) error {
		if !s.paused() {
			return nil
		}
		if err := s.resumeWithMounts(ctx, s.machine.(hypervisor.Pauser)); err != nil {
			return err
		}
		// The guest runs now. So each step is tried, and the state recorded, whatever fails.
		var err error
		if guest := s.agent.client(); guest != nil {
			err = errors.Join(s.setUp(ctx, guest), s.mountAll(ctx, guest))
		}
		s.services.SetPaused(false)
		return errors.Join(err, s.setState(api.StateRunning, false))
	})
}

// Eject takes the ISO out of the running machine.
func (s *Supervisor) Eject(ctx context.Context) error {
	return s.runTransition(ctx, func(ctx context.Context) error {
		ejecter, err := machineAs[hypervisor.Ejecter](s, "eject an ISO from")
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
