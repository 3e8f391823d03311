package supervisor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// killTimeout is how long a guest has to confirm that a cancelled command has ended.
const killTimeout = 10 * time.Second

// jobs are the background commands in the guest. The supervisor follows them, so they
// depend on no front, and a saved memory lists them, so the next supervisor carries on.
type jobs struct {
	// agent gets each session earlier than Supervisor.agent, before the guest is set up.
	// The guest holds back a command's output for only a few seconds.
	agent agentSession

	mu   sync.Mutex
	byID map[string]*job
	// following counts the goroutines in Supervisor.follow.
	following sync.WaitGroup
}

// FollowJob takes charge of a job. It starts exec, or without one takes the running
// command over from the front.
func (s *Supervisor) FollowJob(ctx context.Context, saved vm.Job, exec *wire.Exec) error {
	if err := vm.CheckName(saved.ID); err != nil {
		return err
	}
	// Running as a transition keeps a save from seeing a job that is half started.
	return s.runTransition(ctx, func(context.Context) error {
		j, err := s.newJob(saved)
		if err != nil {
			return err
		}
		var first agentclient.Stream
		if exec != nil {
			first, err = s.startCommand(ctx, j, *exec)
			if err != nil {
				j.close()
				return err
			}
		}
		// This waits for the disk, so it runs while the guest starts the command.
		if err := s.noteJob(saved.ID, true); err != nil {
			j.close()
			return err
		}
		s.adopt(j, first)
		return nil
	})
}

// startCommand opens a stream that no health probe ends. Closing it would kill the
// command, and a job can wait for a guest that is stuck for a while.
func (s *Supervisor) startCommand(
	ctx context.Context, j *job, exec wire.Exec,
) (agentclient.Stream, error) {
	if s.paused() {
		return nil, errdefs.New(api.CodeWrongState, "%s has just been paused", s.record().Name)
	}
	// A guest that never accepts the command must not hold up every other transition.
	ctx, cancel := context.WithTimeoutCause(ctx, agentTimeout, s.agentHealth.Failure())
	defer cancel()
	// Hang up if ctx ends during the start, but not when it ends afterwards.
	disarm := context.AfterFunc(ctx, j.hangUp)
	defer disarm()
	session, err := s.awaitSession(ctx)
	if err != nil {
		return nil, causeIfEnded(ctx, err)
	}
	stream, err := j.follower.Start(j.life, agentclient.New(session.Open), exec)
	if err != nil {
		return nil, causeIfEnded(ctx, err)
	}
	return stream, nil
}

// causeIfEnded returns why ctx has ended, or err if it has not.
func causeIfEnded(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// restoreJobs follows the jobs in the memory that the machine has started from.
func (s *Supervisor) restoreJobs(memory *vm.Memory) {
	for _, saved := range memory.JobsOf(s.record().ID) {
		j, err := s.newJob(saved)
		if err != nil {
			s.recordJobEnding(saved.ID, jobdir.Failed(err))
			continue
		}
		s.adopt(j, nil)
	}
}

// adopt lists a job and starts to follow it.
func (s *Supervisor) adopt(j *job, first agentclient.Stream) {
	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	if s.jobs.byID == nil {
		s.jobs.byID = map[string]*job{}
	}
	s.jobs.byID[j.id] = j
	s.jobs.following.Go(func() { s.follow(j, first) })
}

// noteJob says in the VM's record whether a job runs.
func (s *Supervisor) noteJob(id string, running bool) error {
	return s.update(func(r *store.Record) {
		isThisJob := func(other string) bool { return other == id }
		r.Status.Jobs = slices.DeleteFunc(r.Status.Jobs, isThisJob)
		if running {
			r.Status.Jobs = append(r.Status.Jobs, id)
		}
	})
}

// recordJobEnding writes the ending before the record drops the job, so that a reader
// always finds one of the two. On a full disk it tries until there is room.
func (s *Supervisor) recordJobEnding(id string, ending *jobdir.Ending) {
	for {
		err := s.writeJobEnding(id, ending)
		if !errdefs.Is(err, api.CodeNoSpace) {
			err = errors.Join(err, s.noteJob(id, false))
		}
		if err == nil {
			return
		}
		s.log.Warn("could not record the end of a job", zap.String("job", id), zap.Error(err))
		if !errdefs.Is(err, api.CodeNoSpace) || sleep.For(s.life, time.Second) != nil {
			return
		}
	}
}

func (s *Supervisor) writeJobEnding(id string, ending *jobdir.Ending) error {
	dir := jobdir.Dir(s.home.JobDir(id))
	return dir.UpdateWithoutSync(func(status *jobdir.Status) { status.Ending = ending })
}

// saveJobs lists the jobs for the memory of a machine that is halted.
func (s *Supervisor) saveJobs() ([]vm.Job, error) {
	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	var list []vm.Job
	for _, j := range s.jobs.byID {
		saved, err := j.save(s.record().ID)
		if err != nil {
			return nil, err
		}
		list = append(list, saved)
	}
	return list, nil
}

// endJobs deals with the jobs of a machine that has ended. After a suspension they are
// saved with its memory. Otherwise they fail.
func (s *Supervisor) endJobs(e *ending) {
	s.jobs.following.Wait()
	if e.memory != nil {
		// Output that was under way at the save has arrived since, and must not come again.
		list, err := s.saveJobs()
		if err != nil {
			s.log.Error("could not save the jobs' latest input", zap.Error(err))
			return
		}
		e.memory.Jobs = list
		return
	}
	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	for id := range s.jobs.byID {
		if err := s.writeJobEnding(id, endedWithVM(s.checkAlive())); err != nil {
			s.log.Warn("could not record the end of a job", zap.String("job", id), zap.Error(err))
		}
	}
}

func endedWithVM(cause error) *jobdir.Ending {
	return jobdir.Failed(errdefs.New(api.CodeWrongState, "the command ended with its VM: %v", cause).
		WithHint("Nothing runs it again by itself. Check what it had done, then repeat the call."))
}

// withJob runs use on a job, unless the VM is ending and may have listed its jobs already.
func (s *Supervisor) withJob(ctx context.Context, id string, use func(*job) error) error {
	if err := s.Ready(ctx); err != nil && s.life.Err() == nil {
		return err
	}
	s.jobs.mu.Lock()
	defer s.jobs.mu.Unlock()
	j := s.jobs.byID[id]
	if j == nil || s.life.Err() != nil {
		return control.ErrNoJob
	}
	return use(j)
}

// FeedJob adds to a job's input as much as there is room for, and returns how much that is.
func (s *Supervisor) FeedJob(
	ctx context.Context, id string, data []byte, last bool,
) (taken int, err error) {
	err = s.withJob(ctx, id, func(j *job) error {
		taken, err = j.follower.Feed(data, last)
		return err
	})
	return taken, err
}

// ControlJob sends a job's command a signal, or resizes its terminal.
func (s *Supervisor) ControlJob(ctx context.Context, id string, order wire.ExecControl) error {
	return s.withJob(ctx, id, func(j *job) error {
		if s.paused() {
			return control.ErrNoJob
		}
		if order.Resize != nil && !j.follower.Resize(*order.Resize) {
			return errControlsWait
		}
		if order.Signal != "" && !j.follower.Signal(order.Signal) {
			return errControlsWait
		}
		return nil
	})
}

var errControlsWait = &api.Error{
	Code:    api.CodeAgentUnreachable,
	Message: "the guest has not taken the job's earlier signals or sizes yet",
	Hint:    "Try again when it answers.",
}

// CancelJob kills a job's command, and returns when its end is recorded.
func (s *Supervisor) CancelJob(ctx context.Context, id string) error {
	var cancelled *job
	err := s.withJob(ctx, id, func(j *job) error {
		if s.paused() {
			return control.ErrNoJob
		}
		cancelled = j
		j.cancelled.Store(true)
		j.follower.Kill()
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case <-cancelled.life.Done():
	case <-time.After(killTimeout):
		if s.paused() {
			return control.ErrNoJob
		}
		// A guest that recovers kills a command whose stream has closed.
		cancelled.hangUp()
	}
	select {
	case <-cancelled.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
