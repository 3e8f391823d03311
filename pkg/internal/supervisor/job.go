package supervisor

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// reattachDelay limits what a guest that breaks every stream costs the host.
	reattachDelay = 200 * time.Millisecond
	// maxReason is how much a job keeps of the guest's explanation of its end.
	maxReason = 4 << 10
	// maxMountRefusals bounds a job's status, whatever its command tried.
	maxMountRefusals = 1000
	// exitKilled is the status of a command that SIGKILL has ended.
	exitKilled = wire.ExitSignalled + 9
)

// job is one background command.
type job struct {
	id       string
	dir      jobdir.Dir
	began    time.Time
	follower *agentclient.Follower
	output   *jobdir.Spool
	// logged is output.End, for other goroutines.
	logged atomic.Int64
	// synced is set once a save has flushed the job's records to the disk.
	synced atomic.Bool

	// life ends with the VM, or with hangUp, which kills the command.
	life      context.Context
	hangUp    func()
	cancelled atomic.Bool
	// done is closed when the supervisor has stopped following the command.
	done chan struct{}
}

func (s *Supervisor) newJob(saved vm.Job) (*job, error) {
	j := &job{
		id:    saved.ID,
		dir:   jobdir.Dir(s.home.JobDir(saved.ID)),
		began: saved.Began,
		done:  make(chan struct{}),
	}
	if _, err := os.Stat(string(j.dir)); err != nil {
		return nil, err
	}
	pending, err := j.dir.LoadInput(saved.PendingFile)
	if err != nil {
		return nil, err
	}
	j.output = j.dir.Append()
	j.logged.Store(j.output.End())
	position := agentclient.Position{
		Output:     saved.Output,
		Lost:       saved.Lost,
		Input:      saved.Input,
		Pending:    pending,
		InputEnded: saved.InputEnded,
	}
	stdout := jobWriter{job: j, stream: jobdir.Stdout}
	stderr := jobWriter{job: j, stream: jobdir.Stderr}
	j.follower = agentclient.NewFollower(j.id, position, stdout, stderr)
	j.follower.OnStarted(j.notePID)
	j.life, j.hangUp = context.WithCancel(s.life)
	return j, nil
}

// notePID ignores a failure, since the job does as well without.
func (j *job) notePID(pid int) {
	if status, err := j.dir.Status(); err == nil && status.PID != pid {
		_ = j.dir.UpdateWithoutSync(func(status *jobdir.Status) { status.PID = pid })
	}
}

func (j *job) close() {
	j.hangUp()
	j.output.Close()
	close(j.done)
}

// save returns what newJob needs to carry on.
func (j *job) save(vmID string) (vm.Job, error) {
	position := j.follower.Position()
	pendingFile, err := j.dir.SaveInput(position.Pending)
	if err == nil && !j.synced.Load() {
		err = j.dir.Sync()
		j.synced.Store(err == nil)
	}
	if errors.Is(err, os.ErrNotExist) {
		err = nil // Somebody has deleted the job's folder, which must not stop a save.
	}
	return vm.Job{
		ID:          j.id,
		VMID:        vmID,
		Began:       j.began,
		Output:      position.Output,
		Lost:        position.Lost,
		Logged:      j.logged.Load(),
		Input:       position.Input,
		PendingFile: pendingFile,
		InputEnded:  position.InputEnded,
	}, err
}

// jobWriter adds one of a command's streams to its job's output.
type jobWriter struct {
	job    *job
	stream jobdir.Stream
}

func (w jobWriter) Write(p []byte) (int, error) {
	w.job.output.Add(w.stream, p)
	w.job.logged.Store(w.job.output.End())
	return len(p), nil
}

// follow collects a command's output until it ends, or the VM does. first is the stream
// that started it, or nil. A VM with a job is not idle.
func (s *Supervisor) follow(j *job, first agentclient.Stream) {
	s.activity.begin()
	defer s.activity.end()
	defer j.close()
	exit, err := s.awaitExit(j, first)
	if err != nil && s.life.Err() != nil {
		return // The VM has ended, so endJobs saves the job or fails it.
	}
	s.jobs.mu.Lock()
	delete(s.jobs.byID, j.id)
	s.jobs.mu.Unlock()
	ending := s.describeEnding(j, exit, err)
	if ending.Error == nil {
		ending.SupervisorStarted = s.record().Status.Started
	}
	s.recordJobEnding(j.id, ending)
}

// awaitExit waits for the command to end, and reattaches whenever its stream breaks.
func (s *Supervisor) awaitExit(j *job, first agentclient.Stream) (wire.Exit, error) {
	if first != nil {
		if exit, err := first(); !errors.Is(err, wire.ErrBroken) {
			return exit, err
		}
	}
	for j.life.Err() == nil {
		session, changed := s.jobs.agent.current()
		if session == nil {
			select {
			case <-changed:
			case <-j.life.Done():
			}
			continue
		}
		exit, err := j.follower.Resume(j.life, agentclient.New(session.Open))
		if !errors.Is(err, wire.ErrBroken) {
			return exit, err
		}
		_ = sleep.For(j.life, reattachDelay)
	}
	return wire.Exit{}, j.life.Err()
}

func (s *Supervisor) describeEnding(j *job, exit wire.Exit, err error) *jobdir.Ending {
	record := s.record()
	switch {
	case j.cancelled.Load() && (err != nil || exit.Code == exitKilled):
		return &jobdir.Ending{Time: time.Now().UTC(), Cancelled: true}
	case err != nil:
		// The guest's words may quote the command.
		failure := errdefs.From(err)
		failure.Message = redact.Message(failure.Message, maxReason)
		failure.Hint = redact.Message(failure.Hint, maxReason)
		return jobdir.Failed(failure)
	case s.stopping.Load() != nil && exit.Code > wire.ExitSignalled:
		return endedWithVM(errors.New(record.Name + " has been stopped"))
	}
	logs := s.logDir()
	mountRefusals := fileserver.Refusals(logs, j.began)
	return &jobdir.Ending{Time: time.Now().UTC(), Exit: &jobdir.Exit{
		Code:            exit.Code,
		TimedOut:        exit.TimedOut,
		OutOfMemory:     exit.OutOfMemory,
		LostBytes:       exit.LostBytes,
		OutputHeld:      exit.OutputHeld,
		Reason:          redact.Message(exit.Reason, maxReason),
		MemoryMB:        record.Status.Hardware.MemoryMB,
		NetworkRefusals: egress.Refusals(vmlog.Path(logs, vmlog.Network), j.began),
		MountRefusals:   mountRefusals[:min(len(mountRefusals), maxMountRefusals)],
	}}
}
