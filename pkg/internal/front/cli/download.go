package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// invokeAsJob is invoke for a download or an installation. It runs in a worker,
// so that it outlives this terminal.
func invokeAsJob[In, Out any](cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In) (out Out, err error) {
	caller, err := a.detachedCaller()
	if err != nil {
		return out, err
	}
	defer a.progress.clear()
	// The answer is a job, unless the work was over before it could become one.
	undecoded := api.Operation[In, json.RawMessage](operation)
	answer, err := op.Invoke(cmd.Context(), caller, request(), undecoded, in)
	if pending := (api.Pending{}); err == nil && json.Unmarshal(answer, &pending) == nil && pending.Running {
		a.progress.clear()
		a.remark(fmt.Sprintf("This is %s. It carries on if the terminal closes, and Ctrl-C cancels it.", pending.Job))
		answer, err = a.awaitResult(cmd, pending.Job)
	}
	if err == nil {
		err = json.Unmarshal(answer, &out)
	}
	return out, err
}

// awaitResult shows a job's progress until it ends. Of the signals, only Ctrl-C
// takes the job with it.
func (a *app) awaitResult(cmd *cobra.Command, id string) (json.RawMessage, error) {
	home, err := store.Locate()
	if err != nil {
		return nil, err
	}
	for ctx, jobs := cmd.Context(), job.Folder(home.JobsDir()); ; {
		record, err := jobs.Await(ctx, id, time.Hour)
		switch {
		case errors.Is(context.Cause(ctx), interrupted(syscall.SIGINT)):
			cmd.SetContext(context.WithoutCancel(ctx))
			_, err = invoke(cmd, a, api.JobCancel, api.JobCancelArgs{Job: id})
			return nil, errors.Join(ctx.Err(), err)
		case err != nil:
			return nil, err
		case record.Error != nil:
			return nil, record.Error
		case record.State == api.JobFinished:
			return record.Result, nil
		case record.State != api.JobRunning:
			return nil, errdefs.New(api.CodeCancelled, "%s was cancelled", id).WithHint("Repeat the command. What was downloaded is kept.")
		}
	}
}
