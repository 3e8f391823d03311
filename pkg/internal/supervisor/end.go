package supervisor

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// recordTimeout bounds AwaitRecord, since a hypervisor that is stuck in the host's kernel may never exit.
const recordTimeout = 10 * time.Second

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

// Error lets an ending be the cause of Supervisor.life.
func (e *ending) Error() string { return e.reason }

// end cuts the power, if it is still on. The first ending is the one that counts.
func (s *Supervisor) end(e ending) { s.cancel(&e) }

// ending returns how the VM has ended, or nil while it lives.
func (s *Supervisor) ending() *ending {
	e, _ := errors.AsType[*ending](context.Cause(s.life))
	return e
}

// failStart ends a VM that never became ready, and shows the end of its console.
func (s *Supervisor) failStart(err error) {
	failure := errdefs.From(err)
	if failure.Code == api.CodeInternal {
		wrapped := errdefs.New(api.CodeBootFailed, "%s did not start: %w", s.record().Name, err)
		failure = errdefs.From(wrapped)
	}
	reason := failure.Message
	if tail := s.console.tail(); tail != "" {
		failure.Message += "\nThe end of its console:\n" + tail
	}
	// If the hypervisor never started the machine, nothing has changed, so it is no crash.
	s.end(ending{crashed: s.machine != nil, reason: reason, failure: failure})
}

// checkAlive returns nil while the VM lives, and afterwards an error that says how it ended.
func (s *Supervisor) checkAlive() error {
	e := s.ending()
	switch {
	case e == nil:
		return nil
	case e.failure != nil:
		return e.failure
	case e.memory != nil:
		return errdefs.New(api.CodeWrongState,
			"%s was suspended or reverted during this call", s.record().Name).
			WithHint("Call again, which wakes it.")
	case e.reason == "":
		return errdefs.New(api.CodeWrongState, "%s has been stopped", s.record().Name)
	default:
		return errdefs.New(api.CodeWrongState, "%s has ended: %s", s.record().Name, e.reason)
	}
}

// AwaitRecord waits until the record of a VM that has ended says so.
func (s *Supervisor) AwaitRecord(ctx context.Context) {
	if s.life.Err() == nil {
		return
	}
	select {
	case <-s.recorded:
	case <-ctx.Done():
	case <-time.After(recordTimeout):
	}
}

// finish records the ending and lets go of everything. The machine has ended.
func (s *Supervisor) finish() {
	defer close(s.done)
	defer s.claim.Close()
	// Wait for a transition that is under way. Later ones see the ending, and do not begin.
	s.transition.Lock()
	e := s.ending()
	s.transition.Unlock()

	s.merges.running.Wait()
	s.uplink.close()
	s.endJobs(e)
	s.endServices(e)
	s.recordEnding(e)
	close(s.recorded)
	if s.record().Role != store.Kept {
		<-s.released // its holder may yet ask what happened
		s.destroy()
	}
	_ = errors.Join(s.console.Close(), s.mountLog.Close(), s.logFile.Close())
}

func (s *Supervisor) logEnding() {
	s.loggedEnding.Do(func() {
		e := s.ending()
		s.log.Info("ended",
			zap.Bool("crashed", e.crashed),
			zap.Bool("suspended", e.memory != nil),
			zap.String("reason", e.reason))
	})
}

func (s *Supervisor) recordEnding(e *ending) {
	s.logEnding()
	var volumeDisks []vm.VolumeDisk
	if e.memory != nil {
		volumeDisks = s.freezeVolumes()
	}
	err := s.update(func(r *store.Record) {
		if e.memory != nil {
			r.Memory = e.memory
			r.VolumeDisks = volumeDisks
			r.Files.Unsynced = e.unsynced
		}
		if r.Memory == nil {
			r.DropMemory()
		}
		r.Status = store.StatusAtRest(r.Bundle)
		r.Status.Reason = e.reason
		r.Status.Failure = e.failure
		if e.crashed {
			r.Status.State = api.StateCrashed
		}
	})
	if s.record().Role != store.Kept {
		return // it may have been destroyed already
	}
	s.liveMemory().Remove()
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
			// Destroy keeps the logs of a VM that failed to start. Stop can get here before
			// recordEnding has noted that failure.
			v.Status.Failure = s.ending().failure
			return v.Destroy(context.Background())
		})
		if err != nil {
			s.log.Error("could not destroy the VM", zap.Error(err))
		}
	})
}

// Hold makes the caller the holder of a scratch VM: the VM ends when release is called.
// A VM has at most one holder in its life.
func (s *Supervisor) Hold() (release func(), err error) {
	if s.record().Role == store.Kept || !s.held.CompareAndSwap(false, true) {
		return nil, errdefs.New(api.CodeWrongState, "%s is not free to take", s.record().Name)
	}
	return s.release, nil
}

// awaitHolder ends a scratch VM when its holder goes, or never comes.
func (s *Supervisor) awaitHolder() {
	time.AfterFunc(s.launch.HolderTimeout, func() {
		if s.held.CompareAndSwap(false, true) {
			s.release()
		}
	})
	<-s.released
	s.announceEnd()
	abandoned := ending{reason: "whoever it ran for has gone"}
	if s.life.Err() == nil && s.mustShutDown() {
		s.shutDown(s.shutdownTimeout(), abandoned)
	}
	s.end(abandoned)
}
