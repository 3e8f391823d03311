package audit

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
)

// A job can outlast the process that began it, which then never writes the call's second
// line. The job's own record has the outcome, so a reader takes it from there, and KeepEndings
// writes it down before that record is deleted.

// WithJobs returns a trail that reads the outcome of a call from its job, if it lacks it.
func (t Trail) WithJobs(jobs []vmjobs.Job) Trail {
	t.endedJobs = map[string]vmjobs.Job{}
	for _, j := range jobs {
		if j.State != api.JobRunning {
			t.endedJobs[j.ID] = j
		}
	}
	return t
}

// WithCatalog returns a trail that knows the effect of a call whose line, from an earlier
// release, does not say it.
func (t Trail) WithCatalog(catalog op.Catalog) Trail {
	t.effects = map[string]op.Effect{}
	for _, operation := range catalog {
		t.effects[operation.Facts().Name] = operation.Facts().Effect
	}
	return t
}

// complete adds what the trail knows of a call from elsewhere.
func (t Trail) complete(entry Entry) Entry {
	if entry.Effect == "" {
		entry.Effect = t.effects[entry.Op]
	}
	j, hasEnded := t.endedJobs[entry.Job]
	if entry.Result != Started || !hasEnded {
		return entry
	}
	entry.endedByJob = true
	if j.VMID == "" {
		entry.addVM(j.VM) // that of a run has no name when the call begins
	}
	switch {
	case j.State == api.JobCancelled:
		entry.setError(context.Canceled)
	case j.Error != nil:
		entry.setError(j.Error)
	case j.VMID != "":
		entry.Result = OK
		entry.ExitCode = &j.Status.Ending.Exit.Code
	default:
		entry.Result = OK
		entry.addResult(op.Needs{}, op.Result{Value: j.Result})
	}
	return entry
}

// KeepEndings writes the second line of each call of these jobs that lacks one.
func (t Trail) KeepEndings(jobs []vmjobs.Job) error {
	if len(jobs) == 0 {
		return nil
	}
	query := Query{Since: time.Now()}
	for _, j := range jobs {
		// The trail's times are rounded down.
		if began := j.Started.Truncate(time.Millisecond); began.Before(query.Since) {
			query.Since = began
		}
	}
	t = t.WithJobs(jobs)
	return t.Each(query, func(entry Entry) error {
		if !entry.endedByJob {
			return nil
		}
		entry.Time = t.endedJobs[entry.Job].Ended.Truncate(time.Millisecond)
		return t.append(entry)
	})
}
