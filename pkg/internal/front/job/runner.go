package job

import (
	"context"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// Work is what a job does.
type Work func(ctx context.Context, j *Job, req op.Request) (op.Result, error)

// Runner runs each call as a Job.
type Runner struct {
	Folder Folder
	// DetachAfter is how long a caller waits before it gets the job's id instead of
	// the result. Zero is for ever.
	DetachAfter time.Duration

	running sync.WaitGroup
}

// Wait returns when no job is running.
func (r *Runner) Wait() { r.running.Wait() }

// Run returns the work's result, or an api.Pending. Until then the end of ctx
// cancels the job; afterwards only Folder.Cancel does.
func (r *Runner) Run(ctx context.Context, req op.Request, work Work) (op.Result, error) {
	workCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	j := r.newJob(req, cancel)
	// Progress reaches the caller only until it has been answered.
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	workCtx = progress.With(workCtx, func(event progress.Event) {
		j.noteProgress(event)
		if waiting.Err() == nil {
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
		result, err = work(workCtx, j, req)
		j.finish(result.Value, err, workCtx.Err() != nil)
	})
	// Streams end with their caller, so such a call cannot go on without it.
	if r.DetachAfter > 0 && req.Streams == nil {
		timer := time.AfterFunc(r.DetachAfter, j.Detach)
		defer timer.Stop()
	}

	select {
	case <-done:
	case <-ctx.Done():
	case <-j.detached:
	}
	// A quick background command may have ended too by now, and still answers with its id.
	if j.isDetached() && ctx.Err() == nil {
		if answer, ok := j.answerEarly(); ok {
			return answer, nil
		}
	}
	stop := context.AfterFunc(ctx, cancel)
	defer stop()
	<-done
	return result, err
}

func (r *Runner) newJob(req op.Request, cancel context.CancelFunc) *Job {
	j := &Job{
		folder:     r.Folder,
		cancel:     cancel,
		followable: r.DetachAfter > 0,
		detached:   make(chan struct{}),
		events:     make(chan op.Event),
		record: Record{
			Format:  format,
			ID:      newID(),
			Op:      req.Op,
			Owner:   req.Client.Owner(),
			State:   api.JobRunning,
			Started: time.Now().UTC(),
		},
	}
	j.detach = sync.OnceFunc(func() { close(j.detached) })
	return j
}

func (j *Job) isDetached() bool {
	select {
	case <-j.detached:
		return true
	default:
		return false
	}
}

// answerEarly returns what the caller of a detached job gets in place of the result. It reports
// false if the job has ended or cannot get a folder, and the caller then waits for the result.
func (j *Job) answerEarly() (op.Result, bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	isRunning := j.record.State == api.JobRunning
	if isRunning && j.ensureFolder() != nil {
		return op.Result{}, false
	}
	// A background command answers with its id even if it has ended.
	if !isRunning && !j.record.TakesInput {
		return op.Result{}, false
	}
	if j.answer != nil {
		return *j.answer, true
	}

	next := "Follow it with `mirage job get " + j.record.ID + "` (job_get), " +
		"or end it with `mirage job cancel " + j.record.ID + "` (job_cancel)."
	if step := j.record.Progress; step != nil && !step.Finished {
		if step.Warning != "" {
			next = step.Warning + " " + next
		}
		next = step.Step + ". " + next
	}
	answer, err := op.NewResult(api.UndoablePending{
		Pending:  api.Pending{Job: j.record.ID, Running: true, Next: next},
		Undoable: api.Undoable{Checkpoint: j.record.Checkpoint},
		Forwards: j.forwards,
	})
	return answer, err == nil
}
