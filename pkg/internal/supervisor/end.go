package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// How long a guest has to shut down before its power is cut. A whole operating
// system stops many services first.
const (
	agentGrace  = 30 * time.Second
	systemGrace = 2 * time.Minute
)

// ending is how a VM's life ends. The zero value is a stop that was asked for.
type ending struct {
	crashed bool
	reason  string
	// failure is the error of a start that did not succeed.
	failure *api.Error
	// memory makes it a suspension.
	memory *vm.Memory
	// unsynced says that the guest had not flushed its caches by then.
	unsynced bool
	// expired deletes the VM.
	expired bool
}

func (e *ending) Error() string { return e.reason }

// end cuts the power, if it is still on. The first ending is the one that counts.
func (s *Supervisor) end(e ending) { s.cancel(&e) }

func (s *Supervisor) ending() *ending {
	e, _ := errors.AsType[*ending](context.Cause(s.life))
	return e
}

// failStart ends a VM that never became ready, and shows the end of its console.
func (s *Supervisor) failStart(err error) {
	failure := errdefs.From(err)
	if failure.Code == api.CodeInternal {
		failure = errdefs.From(errdefs.New(api.CodeBootFailed, "%s did not start: %w", s.record().Name, err))
	}
	reason := failure.Message
	if tail := s.console.tail(); tail != "" {
		failure.Message += "\nThe end of its console:\n" + tail
	}
	// A VM whose hypervisor refused to start it is just as it was.
	s.end(ending{crashed: s.machine != nil, reason: reason, failure: failure})
}

// checkAlive returns the error for a call that came too late.
func (s *Supervisor) checkAlive() error {
	e := s.ending()
	switch {
	case e == nil:
		return nil
	case e.failure != nil:
		return e.failure
	case e.memory != nil:
		return errdefs.New(api.CodeWrongState, "%s was suspended or reverted during this call", s.record().Name).
			WithHint("Call again, which wakes it.")
	case e.reason == "":
		return errdefs.New(api.CodeWrongState, "%s has been stopped", s.record().Name)
	default:
		return errdefs.New(api.CodeWrongState, "%s has ended: %s", s.record().Name, e.reason)
	}
}

// finish records the ending and lets go of everything. The machine has ended.
func (s *Supervisor) finish() {
	defer close(s.done)
	defer s.claim.Close()
	// Wait out a change that is under way. No later one begins.
	s.transition.Lock()
	e := s.ending()
	s.transition.Unlock()

	s.uplink.close()
	s.endJobs(e)
	s.recordEnding(e)
	if s.record().Role != store.Kept {
		<-s.released // its holder may yet ask what happened
		s.destroy()
	}
	_ = errors.Join(s.console.Close(), s.mountLog.Close(), s.logFile.Close())
}

func (s *Supervisor) logEnding() {
	s.loggedEnding.Do(func() {
		e := s.ending()
		s.log.Info("ended", zap.Bool("crashed", e.crashed), zap.Bool("suspended", e.memory != nil), zap.String("reason", e.reason))
	})
}

func (s *Supervisor) recordEnding(e *ending) {
	s.logEnding()
	err := s.update(func(r *store.Record) {
		if e.memory != nil {
			r.Memory, r.Files.Unsynced = e.memory, e.unsynced
		}
		r.Status = store.AtRest(r.Bundle)
		r.Status.Reason, r.Status.Failure = e.reason, e.failure
		if e.crashed {
			r.Status.State = api.StateCrashed
		}
	})
	if s.record().Role != store.Kept {
		return // it may have been destroyed already
	}
	if e.expired {
		err = s.withVM(func(v *store.VM) error { return v.Trash(context.Background()) })
	} else {
		s.tidy()
	}
	if err != nil {
		s.log.Error("could not record the ending", zap.Error(err))
	}
}

// destroy removes a scratch VM that has ended, or is ending.
func (s *Supervisor) destroy() {
	s.destroyed.Do(func() {
		s.logEnding()
		err := s.withVM(func(v *store.VM) error {
			// A failure keeps the logs, and a stop can get here before it is recorded.
			v.Status.Failure = s.ending().failure
			return v.Destroy(context.Background())
		})
		if err != nil {
			s.log.Error("could not destroy the VM", zap.Error(err))
		}
	})
}

// Hold makes the caller the holder of a scratch VM.
func (s *Supervisor) Hold() (release func(), err error) {
	if s.record().Role == store.Kept || !s.held.CompareAndSwap(false, true) {
		return nil, errdefs.New(api.CodeWrongState, "%s is not free to take", s.record().Name)
	}
	return s.release, nil
}

// awaitHolder ends a scratch VM when its holder goes, or never comes.
func (s *Supervisor) awaitHolder() {
	time.AfterFunc(s.launch.Unheld, func() {
		if s.held.CompareAndSwap(false, true) {
			s.release()
		}
	})
	<-s.released
	s.end(ending{reason: "whoever it ran for has gone"})
}

// Stop ends the VM, gently unless forced.
func (s *Supervisor) Stop(ctx context.Context, force bool) (forced bool, err error) {
	s.log.Info("stopping", zap.Bool("force", force))
	if !force {
		// A guest under a frozen hypervisor could only have its power cut, which was not asked for.
		if err := s.checkHypervisor(); err != nil {
			return false, err
		}
		forced = !s.shutDown(s.grace(), ending{})
	}
	s.end(ending{})
	s.release()
	// A run need not wait for its hypervisor to free its memory, unless the next
	// one may need its slot on a Mac.
	if record := s.record(); record.Role == store.Run && !record.Config.System().NeedsSlot && s.isReady() {
		s.machine.Kill()
		s.destroy()
		return forced, nil
	}
	select {
	case <-s.done:
		return forced, nil
	case <-ctx.Done():
		return forced, ctx.Err()
	}
}

// Terminate stops the VM because the process was told to end.
func (s *Supervisor) Terminate() {
	if s.orphan.Stop() {
		close(s.done)
		return
	}
	select {
	case <-s.launched:
	case <-s.done:
		return
	}
	if _, err := s.Stop(context.Background(), s.record().Role != store.Kept); err != nil {
		s.end(ending{reason: "its supervisor was told to end, and " + err.Error()})
	}
}

func (s *Supervisor) grace() time.Duration {
	if config := s.record().Config; !config.Agent || config.Boot == vm.BootKernel && config.Init == "" {
		return agentGrace
	}
	return systemGrace
}

// expire ends a VM whose time is up. It can be recovered from the trash, so its
// programs get a moment to put their files in order.
func (s *Supervisor) expire() {
	expired := ending{expired: true, reason: "its time to live ran out"}
	if s.record().Role == store.Kept && !s.shutDown(control.DeletionGrace, expired) && s.isReady() {
		_ = s.transit(s.life, func(ctx context.Context) error { // it may have ended meanwhile
			s.syncGuest(ctx)
			return nil
		})
	}
	s.end(expired)
}

// shutDown asks the guest to power off, which ends the VM as e says. It reports
// whether the guest did so in time.
func (s *Supervisor) shutDown(grace time.Duration, e ending) bool {
	defer s.activity.begin()() // or the idle limit could suspend it half-way
	s.shutdownAsked.Store(true)
	ctx, cancel := context.WithTimeout(s.life, grace)
	defer cancel()
	if s.Ready(ctx) == nil && s.Resume(ctx) == nil {
		s.stopping.Store(&e)
		s.askToPowerOff(ctx)
	}
	<-ctx.Done()
	if s.life.Err() == nil {
		s.log.Warn(fmt.Sprintf("the guest did not shut down within %s", grace))
	}
	return s.life.Err() != nil
}

func (s *Supervisor) askToPowerOff(ctx context.Context) {
	const patience = 5 * time.Second
	if guest := s.agent.client(); guest != nil {
		call, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if guest.Shutdown(call) == nil {
			return
		}
	}
	// A guest that is still booting misses the button, so press it again.
	for ctx.Err() == nil {
		_ = s.machine.PowerButton(ctx)
		select {
		case <-ctx.Done():
		case <-time.After(patience):
		}
	}
}
