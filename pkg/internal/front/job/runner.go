package job

import (
	"context"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Runner runs each call as a Job.
type Runner struct {
	Next   op.Caller
	Folder Folder
	// Patience is how long a caller waits before it gets the job's id instead of
	// the result. Zero is for ever.
	Patience time.Duration

	running sync.WaitGroup
}

// Wait returns when no job is running.
func (r *Runner) Wait() { r.running.Wait() }

// Call returns the call's result, or an op.Pending. Until then the end of ctx
// cancels the job; afterwards only Folder.Cancel does.
func (r *Runner) Call(ctx context.Context, req op.Request) (op.Result, error) {
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	j := &Job{
		runner: r, folder: r.Folder, cancel: cancel, detached: make(chan struct{}),
		record: Record{Format: format, ID: "job-" + vm.NewID()[:12], Op: req.Op, Owner: req.Client.Owner(), State: api.JobRunning, Started: time.Now().UTC()},
	}
	j.detach = sync.OnceFunc(func() { close(j.detached) })
	attended, leave := context.WithCancel(ctx)
	defer leave()
	work = progress.With(context.WithValue(work, jobKey{}, j), func(event progress.Event) {
		j.noteProgress(event)
		if attended.Err() == nil {
			progress.Report(ctx, event)
		}
	})

	var result op.Result
	var err error
	done := make(chan struct{})
	r.running.Go(func() {
		defer close(done)
		defer cancel()
		defer panics.Recover(&err)
		result, err = r.Next.Call(work, req)
		j.finish(result.Value, err, work.Err() != nil)
	})
	// Streams end with their caller, so such a call cannot go on without it.
	if r.Patience > 0 && req.Streams == nil {
		defer time.AfterFunc(r.Patience, j.Detach).Stop()
	}

	select {
	case <-done:
	case <-ctx.Done():
	case <-j.detached:
		if answer, ok := j.answerEarly(); ok {
			return answer, nil
		}
	}
	defer context.AfterFunc(ctx, cancel)()
	<-done
	return result, err
}

// answerEarly fails for a job that has ended, and on a full disk. Then the caller
// waits for the result itself.
func (j *Job) answerEarly() (op.Result, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	// A background command answers with its id even if it has ended.
	if running := j.record.State == api.JobRunning; running && j.keep() != nil || !running && !j.record.TakesInput {
		return op.Result{}, false
	}
	if j.answer != nil {
		return *j.answer, true
	}
	next := "Follow it with job_get (`mirage job get " + j.record.ID + "`), or end it with job_cancel."
	if step := j.record.Progress; step != nil && !step.Finished {
		if step.Warning != "" {
			next = step.Warning + " " + next
		}
		next = step.Step + ". " + next
	}
	answer, err := op.NewResult(op.Pending{Job: j.record.ID, Running: true, Next: next})
	return answer, err == nil
}
