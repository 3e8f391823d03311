package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// How a command calls an operation. Most need only the first of these.
//
//	invokeAndPrint     waits for the result and prints it
//	invoke             waits for the result, and leaves the printing to the command
//	invokeWithStreams  is invoke for an operation that reads stdin or writes stdout
//	invokeInWorker     is invoke for long work, which must go on if the terminal closes
//	runInGuest         runs a command in a guest on this terminal, and exits as it did
//	startJob           begins work in the background, and returns its job
//
// printResult prints what invoke and its variants return.

// invokeAndPrint calls an operation and prints its result: as JSON, or through printText.
func invokeAndPrint[In, Out any](
	cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In, printText func(Out),
) error {
	out, err := invoke(cmd, a, operation, in)
	if err != nil {
		return err
	}
	return printResult(a, out, printText)
}

// invoke calls an operation and prints nothing.
func invoke[In, Out any](
	cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In,
) (out Out, err error) {
	caller, err := a.caller()
	if err != nil {
		return out, err
	}
	defer a.progress.clear()
	return op.Invoke(cmd.Context(), caller, newRequest(), operation, in)
}

// printResult prints a result as JSON under --json, and otherwise through printText.
func printResult[Out any](a *app, out Out, printText func(Out)) error {
	if a.json {
		return printJSON(out)
	}
	printText(out)
	return nil
}

// invokeWithStreams is invoke for an operation that reads or writes the given streams.
func invokeWithStreams[In, Out any](
	cmd *cobra.Command, a *app, streams op.Streams, operation api.Operation[In, Out], in In,
) (out Out, err error) {
	caller, err := a.caller()
	if err != nil {
		return out, err
	}
	req := newRequest()
	req.Streams = &streams
	return op.Invoke(cmd.Context(), caller, req, operation, in)
}

// invokeInWorker is invoke for a download or an installation. The work runs in a worker
// process, so that it outlives this terminal.
func invokeInWorker[In, Out any](
	cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In,
) (out Out, err error) {
	return invokeInWatchedWorker(cmd, a, operation, in, func(jobdir.Dir) {})
}

// invokeInWatchedWorker is invokeInWorker for work that writes a log. It calls watch with the
// job's output time and again, and once more after its end.
func invokeInWatchedWorker[In, Out any](
	cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In, watch func(jobdir.Dir),
) (out Out, err error) {
	caller, err := a.detachedCaller()
	if err != nil {
		return out, err
	}
	defer a.progress.clear()
	// The answer is a job, unless the work was over before it could become one.
	undecoded := api.Operation[In, json.RawMessage](operation)
	answer, err := op.Invoke(cmd.Context(), caller, newRequest(), undecoded, in)
	if err != nil {
		return out, err
	}
	var pending api.Pending
	if json.Unmarshal(answer, &pending) == nil && pending.Running {
		a.progress.clear()
		a.remark("This is " + pending.Job +
			". It carries on if the terminal closes, and Ctrl-C cancels it.")
		answer, err = a.awaitResult(cmd, pending.Job, watch)
		if err != nil {
			return out, err
		}
	}
	err = json.Unmarshal(answer, &out)
	return out, err
}

// awaitResult shows a job's progress until it ends. Ctrl-C cancels the job, and any other
// signal leaves it running.
//
// It reads the job's record rather than call job_get. That operation flattens a job's error
// into one text, which loses its code and hint, and each poll would enter the audit trail.
func (a *app) awaitResult(cmd *cobra.Command, id string, watch func(jobdir.Dir)) (json.RawMessage, error) {
	home, err := store.Locate()
	if err != nil {
		return nil, err
	}
	ctx := cmd.Context()
	jobs := job.Folder(home.JobsDir())
	for {
		const watchInterval = 100 * time.Millisecond
		record, err := jobs.Await(ctx, id, watchInterval)
		watch(jobs.Dir(id))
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
			return hint.Person().Result(record.Result), nil
		case record.State != api.JobRunning:
			return nil, errdefs.New(api.CodeCancelled, "%s was cancelled", id).
				WithHint("Repeat the command. What was downloaded is kept.")
		}
	}
}

// runInGuest calls an operation that runs a command, and exits as the command did. outcome
// finds the command's result in the operation's. With --detach it prints a job's id instead.
func runInGuest[In, Out any](
	cmd *cobra.Command, a *app, flags *execFlags, operation api.Operation[In, Out], in In,
	outcome func(Out) api.CommandResult,
) error {
	if flags.Background {
		pending, err := startJob(cmd, a, operation, in)
		if err != nil {
			return err
		}
		a.remarkOnCheckpoint(flags.vmName, pending.Undoable)
		return printResult(a, pending, func(api.UndoablePending) {
			for _, f := range pending.Forwards {
				a.remark(f.Route() + ".")
			}
			fmt.Println(pending.Job)
		})
	}
	caller, err := a.caller()
	if err != nil {
		return err
	}
	req := newRequest()
	streams, release := a.attach(flags.interactive, flags.TTY)
	req.Streams = streams
	out, err := op.Invoke(cmd.Context(), caller, req, operation, in)
	release()
	if isStdoutClosed(err) {
		return exitStatus(exitSignalled + syscall.SIGPIPE)
	}
	if err != nil {
		return err
	}
	result := outcome(out)
	if err := printResult(a, out, func(Out) { a.notify(result.Notices...) }); err != nil {
		return err
	}
	a.remarkOnCheckpoint(flags.vmName, result.Undoable)
	return exitStatus(result.ExitCode)
}

// isStdoutClosed reports whether err says that the reader of stdout has left, as head does.
func isStdoutClosed(err error) bool {
	failed, ok := errors.AsType[*os.PathError](err)
	return ok && failed.Path == os.Stdout.Name() && errors.Is(err, syscall.EPIPE)
}

// startJob makes a call in a worker, and returns when that has become a job.
func startJob[In, Out any](
	cmd *cobra.Command, a *app, operation api.Operation[In, Out], in In,
) (api.UndoablePending, error) {
	caller, err := a.detachedCaller()
	if err != nil {
		return api.UndoablePending{}, err
	}
	asJob := api.Operation[In, api.UndoablePending](operation)
	return op.Invoke(cmd.Context(), caller, newRequest(), asJob, in)
}

// each acts on every name, even when some fail. It prints all errors but the
// last, which it returns.
func (a *app) each(cmd *cobra.Command, names []string, act func(name string) error) (last error) {
	for i, name := range names {
		a.swept = i > 0
		err := act(name)
		if cmd.Context().Err() != nil {
			return err
		}
		if err != nil {
			// An exit status has no message: what failed has been said already.
			if _, isStatus := errors.AsType[exitStatus](last); last != nil && !isStatus {
				a.printError(last)
			}
			last = err
		}
	}
	return last
}

// powerCommand returns a command that changes the state of each VM named. name points into in,
// and is set to each VM's name in turn.
func powerCommand[In any](
	a *app, word, short string, operation api.Operation[In, api.VMResult], in *In, name *string,
) *cobra.Command {
	return &cobra.Command{
		Use:               word + " NAME…",
		Short:             short,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeVMs(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(next string) error {
				*name = next
				return invokeAndPrint(cmd, a, operation, *in, a.printChanged)
			})
		},
	}
}
