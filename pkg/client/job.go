package client

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
)

// Start begins a command in the background, and returns the id of its job. The job outlives ctx,
// the client and this process. [Wait] and the operations [api.JobGet], [api.JobInput] and
// [api.JobCancel] take that id.
func Start[Args api.ExecArgs | api.RunArgs, Result any](
	ctx context.Context, c *Client, operation api.Operation[Args, Result], args Args,
) (job string, err error) {
	switch args := any(&args).(type) {
	case *api.ExecArgs:
		args.Background = true
	case *api.RunArgs:
		args.Background = true
	}
	answer, err := c.call(ctx, operation.Name(), args)
	if err != nil {
		return "", err
	}
	if job = pendingJob(answer); job == "" {
		return "", errBadAnswer("it names no job")
	}
	return job, nil
}

// Wait returns the result of a job, which must be a call of that operation. A job that has failed
// or was cancelled gives its error. The end of ctx ends only the wait, and the job goes on.
func Wait[Args, Result any](
	ctx context.Context, c *Client, operation api.Operation[Args, Result], job string,
) (Result, error) {
	var none Result
	ended, err := c.awaitJob(ctx, job)
	switch {
	case err != nil:
		return none, errWait(job, err)
	case ended.Tool != operation.Name():
		const format = "%s is a call of %s, and not of %s"
		return none, api.NewError(api.CodeInvalidArgument, format, job, ended.Tool, operation)
	case ended.State == api.JobCancelled:
		return none, api.NewError(api.CodeCancelled, "%s was cancelled", job)
	case ended.State != api.JobFinished:
		return none, jobError(ended.Error)
	}
	result, err := decode[Result](ended.Result)
	if err != nil {
		return none, err
	}
	if command := commandOf(&result); command != nil {
		command.Notices = ended.Notices
		if err := c.addOutput(ctx, job, command); err != nil {
			return none, errWait(job, err)
		}
	}
	return result, nil
}

// errWait names the job, whose id the caller of Call has no other way to learn. To repeat that
// call would start a second one.
func errWait(job string, err error) error {
	cause, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	named := api.NewError(cause.Code, "wait for %s: %w", job, cause)
	named.Hint = cause.Hint
	named.Approval = cause.Approval
	named.Retryable = false
	return named
}

func isBackground(args any) bool {
	switch args := args.(type) {
	case api.ExecArgs:
		return args.Background
	case api.RunArgs:
		return args.Background
	default:
		return false
	}
}

// outlast returns a context that ends a little later than ctx, for the same reason.
func outlast(ctx context.Context, delay time.Duration) (_ context.Context, release func()) {
	later, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(delay, func() { cancel(brokenOff(ctx, nil)) })
	})
	return later, func() {
		stop()
		cancel(nil)
	}
}

// pendingJob returns the job's id if an answer only says that the work goes on.
func pendingJob(answer json.RawMessage) string {
	var members struct {
		api.Pending
		// An answer with a state describes a job that the caller has asked about.
		State string `json:"state"`
	}
	if json.Unmarshal(answer, &members) != nil || !members.Running || members.State != "" {
		return ""
	}
	return members.Job
}

// awaitJob returns the state of a job that has ended.
func (c *Client) awaitJob(ctx context.Context, job string) (api.JobGetResult, error) {
	// With an offset from the end, new output does not cut the wait short.
	args := api.JobGetArgs{Job: job, Offset: -1, WaitS: 45}
	watch := watcherOf(ctx)
	if watch != nil {
		args.WaitS = 1
	}
	for {
		state, err := Call(ctx, c, api.JobGet, args)
		if err != nil || !state.Running {
			return state, err
		}
		if watch != nil && state.Progress != nil {
			watch(*state.Progress)
		}
	}
}

// addOutput gives a command's result the output of its job: all of it, or the first and the last page.
func (c *Client) addOutput(ctx context.Context, job string, result *api.CommandResult) error {
	const pageSize = 512 << 10
	read := func(offset int64) (api.JobGetResult, error) {
		return Call(ctx, c, api.JobGet, api.JobGetArgs{Job: job, Offset: offset, MaxBytes: pageSize})
	}
	first, err := read(0)
	var last api.JobGetResult
	if err == nil && first.More {
		last, err = read(first.NextOffset)
	}
	result.Truncated = last.More || first.LostBytes+last.LostBytes > 0
	if err == nil && last.More {
		last, err = read(-pageSize)
	}
	if err != nil {
		return err
	}
	stdout, stderr := first.Exact()
	lastStdout, lastStderr := last.Exact()
	result.Stdout, result.StdoutBase64 = asText(append(stdout, lastStdout...))
	result.Stderr, result.StderrBase64 = asText(append(stderr, lastStderr...))
	result.Binary = result.StdoutBase64 != nil || result.StderrBase64 != nil
	result.Job = job
	return nil
}

// asText returns output as text and, if it is not text, as it is too.
func asText(output []byte) (text string, exact []byte) {
	text = string(output)
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") {
		return text, nil
	}
	return strings.ToValidUTF8(text, "\uFFFD"), output
}

// jobError reads the error of a failed job, which has the form "code: message. Hint".
// The hint stays in the message, since either may have several sentences.
func jobError(text string) *api.Error {
	code, message, hasCode := strings.Cut(text, ": ")
	if !hasCode {
		return api.NewError(api.CodeInternal, "the job has failed: %s", text)
	}
	return api.NewError(api.Code(code), "%s", strings.TrimSpace(message))
}

// cancelJob cancels a job although ctx has ended.
func (c *Client) cancelJob(ctx context.Context, job string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	_, _ = c.call(ctx, api.JobCancel.Name(), api.JobCancelArgs{Job: job}) // the caller has its error
}
