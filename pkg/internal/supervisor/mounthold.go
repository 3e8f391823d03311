package supervisor

import (
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// A mount's stream, and the host's handles with it, do not outlast a save: a restored
// guest sends again each request that it has no reply to, and opens its files again by
// name. So the mounts are held before the guest's processors stop:
//
//  1. The agent copies the open files that have no name, and sends no more requests.
//     The agent of release 1 cannot, and goes on sending.
//  2. The gate closes, and the requests inside it are answered.
//  3. A ping follows those replies on the same session, so its answer shows that they
//     are all in the guest's memory.
//
// A request that waits at the gate has had no effect yet. So the running guest and each
// guest that is restored from the save can all safely make it.

const (
	// mountAnswerTimeout is how long a hold waits for a step that is quick in a healthy guest.
	mountAnswerTimeout = 20 * time.Second
	// mountCopyTimeout is how long the agent may take to copy open files.
	mountCopyTimeout = 2 * time.Minute
)

// mountHold is the state of a hold. Supervisor.transition guards it.
type mountHold struct {
	// guest ends the agent's part when it is closed.
	guest io.Closer
	// confirmed is the gate's count of changes when the guest last had every reply.
	confirmed uint64
	// failure says why the held guest must not be saved.
	failure error
}

// pauseWithMounts leaves the guest ready for a later save. One that cannot be made
// ready soon is paused all the same, and only that save is refused.
func (s *Supervisor) pauseWithMounts(ctx context.Context, pauser hypervisor.Pauser) error {
	brief, cancel := context.WithTimeout(ctx, pauseSyncTimeout)
	defer cancel()
	if err := s.holdMounts(brief); err != nil {
		s.log.Warn("the mounts are not ready for a save", zap.Error(err))
	}
	err := s.stopProcessors(ctx, pauser)
	if err != nil {
		s.releaseMounts()
	}
	return err
}

// resumeWithMounts ends the hold even if the resume fails, since the guest may run
// all the same. A guest that is still paused can then not be saved.
func (s *Supervisor) resumeWithMounts(ctx context.Context, pauser hypervisor.Pauser) error {
	err := s.startProcessors(ctx, pauser)
	s.releaseMounts()
	if len(s.mounts.active()) > 0 {
		s.mounts.hold.failure = err
	}
	return err
}

// checkMountsHeld returns why a paused guest cannot be saved, if it cannot.
func (s *Supervisor) checkMountsHeld() error {
	if s.mounts.hold.failure == nil {
		return nil
	}
	cause := errdefs.From(s.mounts.hold.failure)
	name := s.record().Name
	return errdefs.New(api.CodeWrongState,
		"%s was paused before its mounts were ready for a save: %s", name, cause.Message).
		WithHint("Let it run with `mirage resume %s` (vm_resume), and try again.", name)
}

// holdMounts readies every mount for a save of the running guest. Whatever it
// returns, releaseMounts must follow if the guest runs on.
func (s *Supervisor) holdMounts(ctx context.Context) error {
	s.mounts.hold.failure = s.holdMountsAt(ctx, slices.Sorted(maps.Keys(s.mounts.active())))
	return s.mounts.hold.failure
}

func (s *Supervisor) holdMountsAt(ctx context.Context, dirs []string) error {
	guestErr := s.holdInGuest(ctx, dirs)
	if err := s.drainMounts(ctx); err != nil {
		return errdefs.New(api.CodeTimeout,
			"the guest has not confirmed its last changes in a mounted folder, "+
				"so a restore could repeat one: %w", err).
			WithHint("Try again. If the guest hangs, end it with `mirage stop %s` (vm_stop).",
				s.record().Name)
	}
	return guestErr
}

// holdInGuest is the first step. It passes over an agent that does not answer,
// since a save may be the only way to keep such a guest.
func (s *Supervisor) holdInGuest(ctx context.Context, dirs []string) error {
	guest := s.agent.client()
	if len(dirs) == 0 || guest == nil {
		return nil
	}
	ping, cancel := context.WithTimeout(ctx, mountAnswerTimeout)
	defer cancel()
	if err := guest.Ping(ping); err != nil {
		s.log.Warn("the agent did not hold its mounts", zap.Error(err))
		return nil
	}

	ctx, cancel = context.WithTimeout(ctx, mountCopyTimeout)
	defer cancel()
	hold, err := guest.HoldMounts(ctx, dirs)
	switch {
	case err == nil:
		s.mounts.hold.guest = hold
		return nil
	case errdefs.Is(err, api.CodeUnsupported):
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return errdefs.New(api.CodeTimeout,
			"the guest took too long to copy the deleted files that are open in its mounts").
			WithHint("End the processes that have them open, and try again.")
	default:
		return err
	}
}

// drainMounts is the second and third step. Only changes need a confirmation: any
// other request is harmless to repeat.
func (s *Supervisor) drainMounts(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, mountAnswerTimeout)
	defer cancel()
	err := s.mounts.gate.Close(ctx)
	changes := s.mounts.gate.Changes()
	if changes == s.mounts.hold.confirmed {
		return nil
	}
	if err != nil {
		return err
	}
	// The ping may go over a newer session than the replies did. That confirms them too,
	// since a new session gives the agent the outcomes in each mount's journal.
	session, err := s.awaitSession(ctx)
	if err != nil {
		return err
	}
	if err := agentclient.New(session.Open).Ping(ctx); err != nil {
		return err
	}
	s.mounts.hold.confirmed = changes
	return nil
}

// releaseMounts lets the mounts carry on. It does nothing if they are not held.
func (s *Supervisor) releaseMounts() {
	hold := &s.mounts.hold
	if hold.guest != nil {
		_ = hold.guest.Close()
	}
	hold.guest = nil
	hold.failure = nil
	s.mounts.gate.Open()
}

// withdrawChangedMounts stops serving the mounts that were removed from the record or
// changed in it. A changed mount gets a new server, so it is held first, as for a save.
// It is withdrawn even if that fails, so that a guest cannot keep its old rules by not
// answering.
func (s *Supervisor) withdrawChangedMounts(ctx context.Context) {
	keep := planMounts(s.record().Config.Mounts)
	changed := s.mounts.allBut(keep)
	maps.DeleteFunc(changed, func(dir string, _ *servedMount) bool {
		return !slices.ContainsFunc(keep, func(plan mountPlan) bool { return plan.Guest == dir })
	})
	if len(changed) > 0 && !s.paused() {
		ctx, cancel := context.WithTimeout(ctx, mountAnswerTimeout)
		defer cancel()
		defer s.releaseMounts()
		if err := s.holdMountsAt(ctx, slices.Sorted(maps.Keys(changed))); err != nil {
			s.log.Warn("open files in a changed mount may fail", zap.Error(err))
		}
	}
	s.mounts.withdraw(keep)
}
