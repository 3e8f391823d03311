package ops

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// How much of each stream a result holds. Together they fit every MCP client.
const (
	stdoutExcerpt = 8 << 10
	stderrExcerpt = 4 << 10
)

// commandIO connects a command with its caller.
type commandIO struct {
	streams op.Streams

	job *job.Job
	// These keep the two ends of the output that goes to the job.
	stdout, stderr *job.Excerpt
}

// connectCommand uses the caller's streams, which may be nil, and has the job stand in for
// those that the caller lacks.
func connectCommand(j *job.Job, caller *op.Streams, args api.CommandArgs) *commandIO {
	c := &commandIO{
		job:    j,
		stdout: &job.Excerpt{Limit: stdoutExcerpt},
		stderr: &job.Excerpt{Limit: stderrExcerpt},
	}
	if caller != nil {
		c.streams = *caller
	}
	// A job outlives its caller's streams, so it keeps its own output.
	if !caller.TakesOutput() || becomesJob(caller, args) {
		c.streams.Stdout = io.MultiWriter(c.stdout, j.Writer(jobdir.Stdout))
		c.streams.Stderr = io.MultiWriter(c.stderr, j.Writer(jobdir.Stderr))
	}
	if caller == nil || becomesJob(caller, args) {
		c.streams.Started = j.SetPID
	}
	if becomesJob(caller, args) {
		input := &jobInput{job: j, isClosed: args.EOF}
		c.streams.Stdin = input
		c.streams.Begins = input.begin
		c.streams.Events = j.Events()
	}
	return c
}

// becomesJob reports whether a command goes to the background here. It does not if the
// caller brings the input: that is the front of a fleet, which keeps the job itself.
func becomesJob(caller *op.Streams, args api.CommandArgs) bool {
	return args.Background && !caller.HasInput()
}

// checkBackground refuses input that would end with the call, for a command that outlives it.
func checkBackground(caller *op.Streams, args api.CommandArgs) error {
	if args.Background && caller.HasInput() {
		return errdefs.New(api.CodeInvalidArgument, "a command in the background takes no stream of input").
			WithHint("Start it without one, and send its input with `mirage job input` (job_input).")
	}
	return nil
}

// planInput checks a command's stream of input, and adds what that amounts to.
func planInput(c *Call, needs *op.Needs, args api.CommandArgs) error {
	if c.Streams.HasInput() && !args.Background && !c.Client.IsPerson() {
		needs.Imply(api.JobInput) // it too is input that comes after the command was judged
	}
	if c.Front != nil {
		return nil // The front of a fleet brings the input of its own job.
	}
	return checkBackground(c.Streams, args)
}

// fill gives a result the output that was not streamed.
func (c *commandIO) fill(result *api.CommandResult) {
	stdout, missingStdout := c.stdout.Bytes()
	stderr, missingStderr := c.stderr.Bytes()
	missing := missingStdout + missingStderr
	result.CommandOutput = newOutput(stdout, stderr)
	result.Truncated = missing > 0
	if !result.Truncated {
		return
	}
	id, err := c.job.Keep()
	if err != nil {
		result.Notices = append(result.Notices,
			"The output that is left out could not be kept: "+err.Error()+".")
		return
	}
	result.Job = id
	result.Next = fmt.Sprintf(
		"%d bytes are left out. Page through all of the output with `mirage job get %s` (job_get).",
		missing, id)
}

// jobInput is what job_input sends to a background command.
type jobInput struct {
	job *job.Job
	// isClosed says that no input may come after the call's own.
	isClosed bool
	input    io.Reader
	err      error
}

// begin answers the caller with the job's id. That waits until the command begins, so that
// a refusal fails the call and not a job.
func (j *jobInput) begin() {
	j.input, j.err = j.job.Input()
	if j.err != nil {
		return
	}
	if j.isClosed {
		j.job.CloseInput()
	}
	j.job.Detach()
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

func newOutput(stdout, stderr []byte) api.CommandOutput {
	var output api.CommandOutput
	output.Stdout, output.StdoutBase64 = asText(stdout)
	output.Stderr, output.StderrBase64 = asText(stderr)
	output.Binary = output.StdoutBase64 != nil || output.StderrBase64 != nil
	return output
}

// asText returns data as text and, if that loses anything, as it is too.
func asText(data []byte) (text string, exact []byte) {
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return string(data), nil
	}
	const preview = 1 << 10
	return strings.ToValidUTF8(string(data[:min(len(data), preview)]), "\uFFFD"), data
}
