package machine

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A background command is part of its VM's memory. So a revert ends the jobs that the
// snapshot lacks, and brings back those that it has.

// holdJobsTimeout is short, because a job that another process holds reads as running too.
const holdJobsTimeout = 100 * time.Millisecond

// JobsEndedBy returns the running jobs of a VM that a revert to target would end.
func JobsEndedBy(v *store.VM, target store.Frozen) []string {
	return without(v.Jobs(), target.Memory.JobIDs(v.ID))
}

// JobsRevivedBy returns the ended jobs of a VM that a revert to target would bring back.
func JobsRevivedBy(v *store.VM, target store.Frozen) []string {
	return without(target.Memory.JobIDs(v.ID), v.Jobs())
}

func without(ids, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(unwanted, id) })
}

// holdJobs makes a VM's jobs read as running until release is called. Otherwise a revert
// that cuts the power would for a moment end even the jobs that it keeps.
func (s *Service) holdJobs(ctx context.Context, ids []string) (release func()) {
	ctx, cancel := context.WithTimeout(ctx, holdJobsTimeout)
	defer cancel()
	var locks []*os.File
	for _, id := range ids {
		if lock, err := hostfs.LockDir(ctx, s.Home.JobDir(id)); err == nil {
			locks = append(locks, lock)
		}
	}
	return func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
}

// noteRevertInJobs records what a revert has done to the jobs of a claimed VM. running are
// those that it had before. The notes only explain a job's state, so failures are ignored.
func (s *Service) noteRevertInJobs(v *store.VM, running []string, target store.Frozen) {
	for _, saved := range target.Memory.JobsOf(v.ID) {
		wasRunning := slices.Contains(running, saved.ID)
		noteRestored(jobdir.Dir(s.Home.JobDir(saved.ID)), saved, wasRunning)
	}
	ended := without(running, target.Memory.JobIDs(v.ID))
	slices.Sort(ended)
	for _, id := range slices.Compact(ended) {
		noteEnded(jobdir.Dir(s.Home.JobDir(id)), v, target)
	}
}

// noteRestored marks a job that runs in the snapshot's memory.
func noteRestored(dir jobdir.Dir, saved vm.Job, wasRunning bool) {
	_ = dir.Update(func(status *jobdir.Status) {
		if status.Ending != nil && !wasRunning {
			status.Undone = status.Ending
		}
		status.Ending = nil
		if end := dir.End(); end != saved.Logged {
			status.RewoundAt = &end
		}
	})
}

// noteEnded marks a job that was running, and is not in the snapshot's memory.
func noteEnded(dir jobdir.Dir, v *store.VM, target store.Frozen) {
	_ = dir.Update(func(status *jobdir.Status) {
		switch {
		case status.Ending != nil && status.Ending.Error == nil:
			// It ended by itself just before the revert.
		case status.Undone != nil && status.Undone.Time.Before(target.Created):
			status.Ending = status.Undone // This goes back to a time after that ending.
		default:
			status.Ending = jobdir.Failed(endedByRevertError(v, target))
		}
	})
}

func endedByRevertError(v *store.VM, target store.Frozen) error {
	why := "in which this command was not running"
	if target.Memory == nil {
		why = "which has no memory and so no running command"
	}
	return errdefs.New(api.CodeWrongState, "%s was reverted to %s, %s", v.Name, target.Name, why).
		WithHint("Unless that was purged, `mirage revert %s --undo` (vm_revert with undo) "+
			"brings the command back.", v.Name)
}
