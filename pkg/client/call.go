package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// Call runs an operation, and waits for its result however long that takes. If the call goes on as
// a job, because it is slow or has Background set, Call waits for that job. The end of ctx cancels
// the call or its job.
//
// Arguments and results are as package [api] describes them. So a command has a time-out of an hour
// by default, its exit status is part of the result, and the middle of long output is left out.
// A [Cmd] differs in all three.
func Call[Args, Result any](
	ctx context.Context, c *Client, operation api.Operation[Args, Result], args Args,
) (Result, error) {
	answer, err := c.call(ctx, operation.Name(), args)
	if err != nil {
		var none Result
		return none, err
	}
	return resultOf(ctx, c, operation, answer)
}

// Streams are the input and output of an operation. Each may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Stream is [Call] for an operation that reads or writes more than its arguments and result:
// secret_set reads its value, file_copy a tar, and job_get writes a job's output until that job ends.
func Stream[Args, Result any](
	ctx context.Context, c *Client, operation api.Operation[Args, Result], args Args, streams Streams,
) (Result, error) {
	answer, err := c.callOnStream(ctx, operation.Name(), args, streams)
	if err != nil {
		var none Result
		return none, err
	}
	return resultOf(ctx, c, operation, answer)
}

// resultOf returns the result in an answer, or else waits for the job that the answer names.
func resultOf[Args, Result any](
	ctx context.Context, c *Client, operation api.Operation[Args, Result], answer json.RawMessage,
) (Result, error) {
	job := pendingJob(answer)
	if job == "" {
		return decode[Result](answer)
	}
	result, err := Wait(ctx, c, operation, job)
	if err != nil && ctx.Err() != nil {
		c.cancelJob(ctx, job)
	}
	return result, err
}

type progressKey struct{}

// WithProgress returns a context whose calls and commands report their slow steps to watch, such as
// a download or a boot. A call waits while watch runs.
//
// A [Call] of vm_exec or vm_run reports only once it has become a job. A [Cmd] does from the start.
func WithProgress(ctx context.Context, watch func(api.Progress)) context.Context {
	return context.WithValue(ctx, progressKey{}, watch)
}

// watcherOf returns nil if nobody watches.
func watcherOf(ctx context.Context) func(api.Progress) {
	watch, _ := ctx.Value(progressKey{}).(func(api.Progress))
	return watch
}

// call returns an operation's first answer, which may be that it goes on as a job.
func (c *Client) call(ctx context.Context, name string, args any) (json.RawMessage, error) {
	// Only a stream carries progress, but these would send a part of their result down it.
	hasOutput := []api.Named{api.VMExec, api.VMRun, api.FileRead, api.VMDiff, api.JobGet}
	isThis := func(operation api.Named) bool { return operation.Name() == name }
	if watcherOf(ctx) != nil && !slices.ContainsFunc(hasOutput, isThis) {
		return c.callOnStream(ctx, name, args, Streams{})
	}

	encoded, err := encode(args)
	if err != nil {
		return nil, err
	}
	if isBackground(args) && ctx.Err() == nil {
		// The job's id may be on its way when ctx ends, and without it nobody could cancel the job.
		var release func()
		ctx, release = outlast(ctx, 2*time.Second)
		defer release()
	}
	ctx, cancel := c.bind(ctx)
	defer cancel(nil)
	body, err := c.post(ctx, name, jsonType, jsonType, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	answer, err := io.ReadAll(body)
	if err != nil {
		return nil, brokenOff(ctx, err)
	}
	return answer, nil
}

const jsonType = "application/json"

// encode refuses text that JSON would change, after which a path would name another file.
func encode(args any) ([]byte, error) {
	encoded, err := json.Marshal(args)
	if err != nil {
		return nil, api.NewError(api.CodeInvalidArgument, "%w", err)
	}
	// Marshal writes this escape for each byte that is not UTF-8, and a real U+FFFD as it is.
	if bytes.Contains(bytes.ReplaceAll(encoded, []byte(`\\`), nil), []byte(`\ufffd`)) {
		return nil, api.NewError(api.CodeInvalidArgument, "an argument is not UTF-8").
			WithHint("A Cmd takes any bytes, and so do CommandArgs after their method Portable.")
	}
	return append(encoded, '\n'), nil
}

// decode returns a result with its picture.
func decode[Result any](answer json.RawMessage) (Result, error) {
	var result, none Result
	var members struct {
		ExitCode *int         `json:"exit_code"`
		Picture  *api.Picture `json:"picture"`
	}
	for _, target := range []any{&result, &members} {
		if err := json.Unmarshal(answer, target); err != nil {
			return none, errBadAnswer(err.Error())
		}
	}
	if commandOf(&result) != nil && members.ExitCode == nil {
		return none, errBadAnswer("it has no exit status")
	}
	if holder, ok := any(&result).(interface{ Attached() *api.Attachment }); ok {
		holder.Attached().Picture = members.Picture
	}
	return result, nil
}

// commandOf returns the part of a result that says how a command went, or nil if it has none.
func commandOf(result any) *api.CommandResult {
	switch result := result.(type) {
	case *api.CommandResult:
		return result
	case *api.RunResult:
		return &result.CommandResult
	default:
		return nil
	}
}

func errBadAnswer(why string) *api.Error {
	return api.NewError(api.CodeInternal, "cannot use Mirage's answer: %s", why).
		WithHint("Check that the server is Mirage, and no older than this package.")
}
