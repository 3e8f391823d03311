package ops

import (
	"context"
	"fmt"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// followInterval is how soon a follower sees what no process announces, such as a pause or a crash.
const followInterval = 200 * time.Millisecond

// followJob is job_get for a caller that takes the output as it comes. It returns when the job
// has ended, or after a wait other than zero.
func followJob(
	ctx context.Context, c *Call, id string, offset int64, wait time.Duration,
) (api.JobGetResult, error) {
	dir := c.Jobs.Folder.Dir(id)
	// This also keeps the job from being removed as old.
	watcher := dir.Watch()
	defer watcher.Close()
	if offset < 0 {
		offset = max(dir.End()+offset, 0)
	}
	f := &jobFollower{jobs: c.Jobs, id: id, streams: c.Streams, output: dir.Tail(offset)}
	defer f.output.Close()
	if wait > 0 {
		f.deadline = time.Now().Add(wait)
	}
	ticker := time.NewTicker(followInterval)
	defer ticker.Stop()
	for {
		// The state is read first, so that all of an ended job's output is there.
		j, err := c.Jobs.Get(id)
		if err != nil {
			return api.JobGetResult{}, err
		}
		f.reportPID(j)
		more, err := f.copyOutput(ctx)
		if err != nil {
			return api.JobGetResult{}, err
		}
		if j.State != api.JobRunning || f.isOverdue() {
			return describeJob(c, j, jobdir.Window{Next: f.output.Next, Lost: f.output.Lost, More: more}), nil
		}
		f.reportProgress(ctx, j)
		select {
		case <-watcher.Changed:
		case <-ticker.C:
		case <-ctx.Done():
			return api.JobGetResult{}, ctx.Err()
		}
	}
}

// jobFollower is what one caller has been told of a job.
type jobFollower struct {
	jobs    *vmjobs.Service
	id      string
	streams *op.Streams
	output  *jobdir.Tail
	// deadline is zero for a caller that waits for the end.
	deadline time.Time
	// pidSettled says that the caller has the pid, or that it is too late for that.
	pidSettled bool
	waiting    api.State
}

func (f *jobFollower) isOverdue() bool { return !f.deadline.IsZero() && time.Now().After(f.deadline) }

func (f *jobFollower) reportPID(j vmjobs.Job) {
	if f.streams.Started != nil && !f.pidSettled && j.PID != 0 {
		f.pidSettled = true
		f.streams.Started(j.PID)
	}
}

// copyOutput passes on the output so far. more says that the deadline has cut that short.
func (f *jobFollower) copyOutput(ctx context.Context) (more bool, err error) {
	for ctx.Err() == nil {
		stream, data := f.output.Read()
		if len(data) == 0 {
			return false, nil
		}
		if f.streams.Started != nil && !f.pidSettled {
			// A pid is noted before any output, but perhaps after the job was last read.
			if j, err := f.jobs.Get(f.id); err == nil {
				f.reportPID(j)
			}
			f.pidSettled = true
		}
		to := f.streams.Stdout
		if stream == jobdir.Stderr && f.streams.Stderr != nil {
			to = f.streams.Stderr
		}
		if _, err := to.Write(data); err != nil {
			return false, err
		}
		if f.isOverdue() {
			return true, nil
		}
	}
	return false, ctx.Err()
}

// reportProgress tells the caller why a job has nothing to say: it is at a slow step, or its VM
// stands still.
func (f *jobFollower) reportProgress(ctx context.Context, j vmjobs.Job) {
	j.ReportProgress(ctx)
	if j.Waiting() != "" && j.Waiting() != f.waiting {
		const format = "%s is %s. The job goes on after `mirage resume %[1]s` (vm_resume)."
		warning := fmt.Sprintf(format, j.VM, j.Waiting())
		progress.Report(ctx, progress.Event{Step: api.StepVMHalted, Finished: true, Warning: warning})
	}
	f.waiting = j.Waiting()
}
