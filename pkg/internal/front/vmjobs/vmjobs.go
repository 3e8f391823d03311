// Package vmjobs reads, feeds and cancels jobs, wherever they run. Most run in a worker, and
// package job knows all about those. A background command is handed over to its VM's
// supervisor. It then runs for exactly as long as the record of that VM lists it, so its
// state follows whatever happens to the VM's memory, with no process to keep it up.
package vmjobs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// Service follows the jobs of one home.
type Service struct {
	Home   store.Home
	Folder job.Folder
	VMs    *machine.Service
}

// Job is a job as it stands.
type Job struct {
	job.Record
	// Machine is the VM of a background command or of a run, unless it has been deleted.
	Machine *store.VM
	// Status is what its supervisors have noted.
	Status jobdir.Status
}

// Waiting returns the state of a running job's VM if that is paused or suspended.
func (j Job) Waiting() api.State {
	if j.State != api.JobRunning || j.Machine == nil || !isHalted(j.Machine.Status.State) {
		return ""
	}
	return j.Machine.Status.State
}

func isHalted(state api.State) bool { return state == api.StatePaused || state == api.StateSuspended }

func isHandedOver(record job.Record) bool { return record.VMID != "" }

// Get reads a job. It asks no other process, so it wakes no VM and waits for none.
func (s *Service) Get(id string) (Job, error) {
	record, err := s.Folder.Get(id)
	if err != nil {
		return Job{}, err
	}
	return s.withState(record), nil
}

// List returns the jobs that can be read, newest first.
func (s *Service) List() []Job {
	var jobs []Job
	for _, record := range s.Folder.List() {
		jobs = append(jobs, s.withState(record))
	}
	return jobs
}

// Await reads a job until it has ended, enough says so, or the wait is over.
func (s *Service) Await(ctx context.Context, id string, wait time.Duration, enough func(Job) bool) (Job, error) {
	var j Job
	err := job.Poll(ctx, wait, func() (done bool, err error) {
		j, err = s.Get(id)
		if err != nil {
			return false, err
		}
		j.ReportProgress(ctx)
		return j.State != api.JobRunning || enough(j), nil
	})
	return j, err
}

// withState works out how a job stands now.
func (s *Service) withState(record job.Record) Job {
	if !isHandedOver(record) {
		return Job{Record: record, Machine: s.vmOfRun(record)}
	}
	// What the worker recorded says only how the handing over went.
	j := Job{Record: record}
	j.State = api.JobRunning
	j.Ended = time.Time{}
	j.Error = nil

	// A front holds the folder while it hands the job over, and while it reverts the VM.
	// That may begin or end during these reads, so it is checked before and after them.
	dir := s.Folder.Dir(j.ID)
	wasHeld := hostfs.Held(string(dir))
	inMemory := false
	if v, err := s.Home.ByID(record.VMID); err == nil {
		j.Machine = v
		j.VM = v.Name
		inMemory = slices.Contains(v.Jobs(), j.ID)
	}
	// Read last, since an ending is written before the VM's record drops the job.
	status, err := dir.Status()
	j.Status = status
	j.PID = cmp.Or(status.PID, j.PID)
	switch {
	case inMemory && j.endedInThisMemory():
		// The VM's record drops the job a moment later, since that write waits for the disk.
		j.end(status.Ending)
	case inMemory || wasHeld || hostfs.Held(string(dir)):
		j.Status.Ending = nil
	case err != nil:
		j.end(&jobdir.Ending{Time: j.Started, Error: errdefs.From(err)})
	case status.Ending == nil:
		j.end(&jobdir.Ending{Time: j.Started, Error: j.explainLoss()})
	default:
		j.end(status.Ending)
	}
	return j
}

// endedInThisMemory reports whether the supervisor that runs the job's VM now has seen it end.
func (j Job) endedInThisMemory() bool {
	ending := j.Status.Ending
	if ending == nil || ending.SupervisorStarted.IsZero() || j.Machine.Memory != nil {
		return false
	}
	return ending.SupervisorStarted.Equal(j.Machine.Status.Started)
}

// vmOfRun returns the throw-away VM that a worker runs a job in, or nil.
func (s *Service) vmOfRun(record job.Record) *store.VM {
	if record.State != api.JobRunning || record.VM == "" {
		return nil
	}
	v, err := s.Home.Find(record.VM)
	if err != nil || v.Role != store.Run {
		return nil
	}
	return v
}

func (j *Job) end(ending *jobdir.Ending) {
	j.Ended = ending.Time
	j.Error = ending.Error
	j.Progress = nil
	switch {
	case ending.Cancelled:
		j.State = api.JobCancelled
	case ending.Exit != nil:
		j.State = api.JobFinished
	default:
		j.State = api.JobFailed
	}
}

// explainLoss says what became of a command that no supervisor saw end.
func (j Job) explainLoss() *api.Error {
	if j.Machine == nil {
		return errdefs.New(api.CodeWrongState, "its VM %s was deleted", j.VM).
			WithHint("If the VM was suspended, `mirage recover %s` (vm_recover) brings the command back too.", j.VM)
	}
	cause := "was stopped, or booted without the memory that held the command"
	if status := j.Machine.Status; status.State == api.StateCrashed || status.State == api.StateBroken {
		cause = "is " + string(status.State) + ": " + status.Reason
	}
	return errdefs.New(api.CodeWrongState, "its VM %s %s", j.VM, cause).
		WithHint("Nothing runs it again by itself. Check what it had done, then repeat the call.")
}
