package machine

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// Job is a job as it stands. A command that was handed over to a supervisor runs for
// exactly as long as the record of its VM lists it, so its state follows whatever
// happens to the VM's memory, with no process to keep it up.
type Job struct {
	job.Record
	// Machine is the VM of such a command or of a run, unless it has been deleted.
	Machine *store.VM
	// Status is what its supervisors have noted.
	Status jobdir.Status
}

// Waiting returns the state of a running job's VM if that is paused or suspended.
func (j Job) Waiting() api.State {
	if j.State != api.JobRunning || j.Machine == nil {
		return ""
	}
	if state := j.Machine.Status.State; state == api.StatePaused || state == api.StateSuspended {
		return state
	}
	return ""
}

// Job reads a job. It asks no other process, so it wakes no VM and waits for none.
func (h *Host) Job(id string) (Job, error) {
	record, err := h.Jobs().Get(id)
	if err != nil {
		return Job{}, err
	}
	return h.withState(record), nil
}

// ListJobs returns the jobs that can be read, newest first.
func (h *Host) ListJobs() []Job {
	var jobs []Job
	for _, record := range h.Jobs().List() {
		jobs = append(jobs, h.withState(record))
	}
	return jobs
}

// AwaitJob reads a job until it has ended, enough says so, or the wait is over.
func (h *Host) AwaitJob(ctx context.Context, id string, wait time.Duration, enough func(Job) bool) (j Job, err error) {
	err = job.Poll(ctx, wait, func() (bool, error) {
		if j, err = h.Job(id); err != nil {
			return false, err
		}
		j.ReportProgress(ctx)
		return j.State != api.JobRunning || enough(j), nil
	})
	return j, err
}

func (h *Host) withState(record job.Record) Job {
	j := Job{Record: record}
	if record.VMID == "" {
		j.Machine = h.vmOfRun(record)
		return j
	}
	j.State, j.Ended, j.Error = api.JobRunning, time.Time{}, nil
	dir := h.Jobs().Dir(j.ID)
	// A front holds the folder while it hands the job over, and while it reverts the VM.
	changing := hostfs.Held(string(dir))
	inMemory := false
	if v, err := h.Home.ByID(record.VMID); err == nil {
		j.Machine, j.VM = v, v.Name
		inMemory = slices.Contains(v.Jobs(), j.ID)
	}
	// Read last, since an ending is written before the VM's record drops the job.
	status, err := dir.Status()
	j.Status = status
	if inMemory || changing || hostfs.Held(string(dir)) {
		j.Status.Ending = nil
		return j
	}
	switch {
	case err != nil:
		j.end(&jobdir.Ending{Time: j.Started, Error: errdefs.From(err)})
	case status.Ending == nil:
		j.end(&jobdir.Ending{Time: j.Started, Error: j.explainLoss()})
	default:
		j.end(status.Ending)
	}
	return j
}

// vmOfRun returns the throw-away VM that a worker runs a job in, or nil.
func (h *Host) vmOfRun(record job.Record) *store.VM {
	if record.State != api.JobRunning || record.VM == "" {
		return nil
	}
	v, err := h.Home.Find(record.VM)
	if err != nil || v.Role != store.Run {
		return nil
	}
	return v
}

func (j *Job) end(ending *jobdir.Ending) {
	j.Ended, j.Error, j.Progress = ending.Time, ending.Error, nil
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

// JobsEndedBy returns the running jobs of a VM that a revert to target would end.
func JobsEndedBy(v *store.VM, target store.Frozen) []string {
	kept := target.Memory.JobIDs(v.ID)
	return slices.DeleteFunc(slices.Clone(v.Jobs()), func(id string) bool { return slices.Contains(kept, id) })
}

// JobsRevivedBy returns the ended jobs of a VM that a revert to target would bring back.
func JobsRevivedBy(v *store.VM, target store.Frozen) []string {
	running := v.Jobs()
	return slices.DeleteFunc(target.Memory.JobIDs(v.ID), func(id string) bool { return slices.Contains(running, id) })
}

// holdJobs makes a VM's jobs read as running until release is called. Otherwise a revert
// that cuts the power would for a moment end even the jobs that it keeps.
func (h *Host) holdJobs(ctx context.Context, ids []string) (release func()) {
	// Whoever else holds one has the same effect.
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	var locks []*os.File
	for _, id := range ids {
		if lock, err := hostfs.LockDir(ctx, string(h.Jobs().Dir(id))); err == nil {
			locks = append(locks, lock)
		}
	}
	return func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
}

// noteRevert records what a revert has done to the jobs of a claimed VM. running are
// those that it had before. These notes only explain, so a failure costs no more than that.
func (h *Host) noteRevert(v *store.VM, running []string, target store.Frozen) {
	for _, saved := range target.Memory.JobsOf(v.ID) {
		dir := h.Jobs().Dir(saved.ID)
		_ = dir.Update(func(status *jobdir.Status) {
			if status.Ending != nil && !slices.Contains(running, saved.ID) {
				status.Undone = status.Ending
			}
			status.Ending = nil
			if end := dir.End(); end != saved.Logged {
				status.RewoundAt = &end
			}
		})
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(running))) {
		if slices.Contains(target.Memory.JobIDs(v.ID), id) {
			continue
		}
		_ = h.Jobs().Dir(id).Update(func(status *jobdir.Status) {
			switch {
			case status.Ending != nil && status.Ending.Error == nil:
				// It ended by itself just before the revert.
			case status.Undone != nil && status.Undone.Time.Before(target.Created):
				status.Ending = status.Undone // This goes back to a time after that ending.
			default:
				status.Ending = jobdir.Failed(endedByRevert(v, target))
			}
		})
	}
}

func endedByRevert(v *store.VM, target store.Frozen) error {
	why := "in which this command was not running"
	if target.Memory == nil {
		why = "which has no memory and so no running command"
	}
	return errdefs.New(api.CodeWrongState, "%s was reverted to %s, %s", v.Name, target.Name, why).
		WithHint("Unless that was purged, `mirage revert %s --undo` (vm_revert with undo) brings the command back.", v.Name)
}
