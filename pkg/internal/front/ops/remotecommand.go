package ops

import (
	"context"
	"encoding/json"
	"io"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// A command in a fleet has two halves. The front keeps the job, its input and its output.
// The host gets all of the call's arguments, so that its rules, approvals and audit trail
// cover what they would on one host, and runs the command attached to the front.

// remoteCommand is the front's half.
func remoteCommand(ctx context.Context, host op.Caller, req op.Request) (op.Result, error) {
	var in struct {
		Name string `json:"name"`
		CommandArgs
	}
	if json.Unmarshal(req.Args, &in) != nil || req.Streams == nil && req.Op == Exec.Name && in.empty() {
		return host.Call(ctx, req) // the host says what is wrong
	}
	current := job.Current(ctx)
	in.describe(current, in.Name)
	output, streams := newCapture(current, req.Streams), op.Streams{}
	if req.Streams != nil {
		streams = *req.Streams
	}
	streams.Stdout, streams.Stderr = output.stdout, output.stderr
	if in.Background {
		// Until the command begins the host may still refuse it, which must fail the call.
		input := &jobInput{job: current}
		streams.Stdin, streams.Begins = input, input.begin
	}
	// The host cannot tell that a model reads this output, since a front is always attached.
	if in.TTY && req.Streams == nil && req.Client.Profile != "" {
		var err error
		if req.Args, err = withArgument(req.Args, "env", append([]string{"TERM=dumb", "PAGER=cat"}, in.Env...)); err != nil {
			return op.Result{}, err
		}
	}
	req.Streams = &streams

	result, err := host.Call(ctx, req)
	if err != nil {
		return result, err
	}
	var out RunResult
	if err := json.Unmarshal(result.Value, &out); err != nil {
		return result, err
	}
	output.fill(&out.CommandResult)
	if req.Op == Exec.Name {
		return op.NewResult(out.CommandResult)
	}
	return op.NewResult(out)
}

func withArgument[T any](args json.RawMessage, name string, value T) (_ json.RawMessage, err error) {
	fields := map[string]json.RawMessage{}
	if err := json.Unmarshal(args, &fields); err != nil {
		return nil, err
	}
	if fields[name], err = json.Marshal(value); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}

// jobInput is what job_input sends to a background command. A host reads it only after
// it has said that the command begins.
type jobInput struct {
	job   *job.Job
	input io.Reader
	err   error
}

func (j *jobInput) begin() {
	if j.input, j.err = j.job.Input(); j.err == nil {
		j.job.Detach()
	}
}

func (j *jobInput) Read(p []byte) (int, error) {
	if j.err != nil {
		return 0, j.err
	}
	if j.input == nil {
		return 0, io.EOF
	}
	return j.input.Read(p)
}

// OpenStdinArg is set by the host, so that an approval of a command without input does not
// serve one with input that nobody has seen.
type OpenStdinArg struct {
	OpenStdin bool `json:"open_stdin,omitempty" desc:"Whether the caller can send input while the command runs."`
}

func (a *OpenStdinArg) noteStdin(c *call) { a.OpenStdin = c.Streams != nil && c.Streams.Stdin != nil }

type hostedExecArgs struct {
	ExecArgs
	OpenStdinArg
}

// hostedExec is the host's half of vm_exec.
var hostedExec = &def[hostedExecArgs, CommandResult]{
	Info: Exec.Info,
	Resolve: func(ctx context.Context, c *call, in *hostedExecArgs) (op.Needs, error) {
		in.noteStdin(c)
		return Exec.Resolve(ctx, c, &in.ExecArgs)
	},
	Run: func(ctx context.Context, c *call, in hostedExecArgs) (CommandResult, error) {
		if !in.attachToFront(c) {
			return Exec.Run(ctx, c, in.ExecArgs)
		}
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (CommandResult, error) {
			// A guest that cannot take the command should fail the call, not a job.
			if err := guest.Ping(ctx); err != nil {
				return CommandResult{}, err
			}
			return runCommand(ctx, c, guest, in.CommandArgs)
		})
	},
}

// attachToFront turns a background command that has been allowed into an attached one,
// since its job is the front's. It reports whether the command was one.
func (a *CommandArgs) attachToFront(c *call) bool {
	if !a.Background || c.Streams == nil || c.Streams.Stdin == nil {
		return false
	}
	c.Streams.Stdin = io.MultiReader(strings.NewReader(a.Stdin), c.Streams.Stdin)
	a.Background, a.Stdin = false, ""
	return true
}
