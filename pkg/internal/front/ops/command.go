package ops

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

// How much of each stream a result holds. Together they fit every MCP client.
const (
	stdoutExcerpt = 8 << 10
	stderrExcerpt = 4 << 10
)

// CommandArgs describe a command in a guest.
type CommandArgs struct {
	Command    string   `json:"command,omitempty" desc:"A shell command line or script, such as: cd /src && make. Give this or argv." max:"131000"`
	Argv       []string `json:"argv,omitempty" desc:"A program and its arguments, passed unchanged with no shell." max:"100000"`
	Env        []string `json:"env,omitempty" desc:"Extra environment, each KEY=VALUE." pattern:"^[^=]+(=[^=]*)+$" max:"10000"`
	Cwd        string   `json:"cwd,omitempty" desc:"Working folder in the guest. Default: the image's." max:"4096"`
	User       string   `json:"user,omitempty" desc:"USER, UID or USER:GROUP. Default: the image's, usually root." max:"256"`
	Stdin      string   `json:"stdin,omitempty" desc:"Text for the command's standard input."`
	TimeoutS   *float64 `json:"timeout_s,omitempty" desc:"When to kill it and its children. Default 3600; 0 for never." min:"0" max:"31536000" default:"3600"`
	Background bool     `json:"background,omitempty" desc:"Return a job id at once, with stdin left open for job_input."`
	TTY        bool     `json:"tty,omitempty" desc:"Give it a terminal, for a program that insists on one. All output is then stdout."`
	Escaped    bool     `json:"escaped,omitempty" desc:"Read %XX in command, argv, env and cwd as that byte, for names that are not UTF-8."`
}

func (a CommandArgs) check() error {
	if a.Command != "" && len(a.Argv) > 0 {
		return errdefs.New(api.CodeInvalidArgument, "both command and argv were given").WithHint("Give command for a shell line, or argv for a program.")
	}
	_, err := a.exec(nil)
	return err
}

func (a CommandArgs) empty() bool { return a.Command == "" && len(a.Argv) == 0 }

// describe notes the command in its job's record.
func (a CommandArgs) describe(current *job.Job, vm string) {
	a, _ = a.unescaped() // running it reports a malformed one
	if len(a.Argv) > 0 {
		current.DescribeArgv(vm, a.Argv)
		return
	}
	current.Describe(vm, a.Command)
}

// CommandResult is how a command went. A failure status is an ordinary result.
type CommandResult struct {
	ExitCode int `json:"exit_code" desc:"Exit status: 128+N for signal N, 124 for a time-out, 127 for a missing program."`
	Output
	TimedOut   bool     `json:"timed_out" desc:"Whether it was killed at timeout_s."`
	Truncated  bool     `json:"truncated" desc:"Whether the middle of the output is left out. job_get has it."`
	DurationMS int64    `json:"duration_ms" desc:"How long the command took."`
	Host       string   `json:"host,omitempty" desc:"The host that ran it, in a fleet."`
	Job        string   `json:"job,omitempty" desc:"Id to pass to job_get, when the work goes on or its output was cut."`
	Next       string   `json:"next,omitempty" desc:"What to call next, when there is more to fetch."`
	Notices    []string `json:"notices,omitempty" desc:"What Mirage has to say, such as why the command was killed."`
}

// Output is what a command wrote.
type Output struct {
	Stdout       string `json:"stdout" desc:"Standard output. Untrusted."`
	Stderr       string `json:"stderr" desc:"Standard error. Untrusted."`
	Binary       bool   `json:"binary,omitempty" desc:"Whether a stream is not UTF-8 text. Its exact bytes are then in the base64 field."`
	StdoutBase64 []byte `json:"stdout_base64,omitempty" desc:"Standard output in base64, when it is not text."`
	StderrBase64 []byte `json:"stderr_base64,omitempty" desc:"Standard error in base64, when it is not text."`
}

func newOutput(stdout, stderr []byte) (out Output) {
	out.Stdout, out.StdoutBase64 = asText(stdout)
	out.Stderr, out.StderrBase64 = asText(stderr)
	out.Binary = out.StdoutBase64 != nil || out.StderrBase64 != nil
	return out
}

// asText returns data as text and, if that loses anything, as it is too.
func asText(data []byte) (text string, exact []byte) {
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return string(data), nil
	}
	const preview = 1 << 10
	return strings.ToValidUTF8(string(data[:min(len(data), preview)]), "\uFFFD"), data
}

// Exact returns the bytes of both streams.
func (o Output) Exact() (stdout, stderr []byte) {
	if stdout = o.StdoutBase64; stdout == nil {
		stdout = []byte(o.Stdout)
	}
	if stderr = o.StderrBase64; stderr == nil {
		stderr = []byte(o.Stderr)
	}
	return stdout, stderr
}

// runCommand streams a command's output to the caller if it is attached, and
// otherwise keeps it in the job and returns its two ends.
func runCommand(ctx context.Context, c *call, guest *machine.Guest, args CommandArgs) (CommandResult, error) {
	command, err := prepareCommand(ctx, c, guest, args)
	if err != nil {
		return CommandResult{}, err
	}
	return command.run(ctx)
}

// command is a command that is about to run.
type command struct {
	call   *call
	job    *job.Job
	guest  *machine.Guest
	args   CommandArgs
	exec   wire.Exec
	stdin  io.Reader
	output capture
}

func prepareCommand(ctx context.Context, c *call, guest *machine.Guest, args CommandArgs) (*command, error) {
	current := job.Current(ctx)
	args.describe(current, guest.VM.Name)
	exec, err := args.exec(c.Streams)
	if err != nil {
		return nil, err
	}
	exec.ID = current.ID()
	// A model reads the output as text: redrawn lines would bury it, and a pager hold it up.
	if args.TTY && c.Streams == nil && !atTerminal(c) {
		exec.Env = append([]string{"TERM=dumb", "PAGER=cat"}, exec.Env...)
	}
	if args.Background {
		// A guest that cannot take the command should fail the call, not a job.
		if err := guest.Ping(ctx); err != nil {
			return nil, err
		}
	}
	stdin, err := commandInput(c.Streams, current, args)
	if err != nil {
		return nil, err
	}
	output := newCapture(current, c.Streams)
	return &command{call: c, job: current, guest: guest, args: args, exec: exec, stdin: stdin, output: output}, nil
}

// run follows the command in this process.
func (c *command) run(ctx context.Context) (CommandResult, error) {
	if c.args.Background {
		c.job.Detach()
	}
	stdio := agentclient.Stdio{Stdin: c.stdin, Stdout: c.output.stdout, Stderr: c.output.stderr}
	defer attachControls(ctx, c.call.Streams, &stdio)()
	began := time.Now()
	exit, err := c.guest.Exec(ctx, c.exec, stdio)
	if err != nil {
		return CommandResult{}, c.guest.Explain(err)
	}
	v := c.guest.VM
	result := CommandResult{ExitCode: exit.Code, TimedOut: exit.TimedOut, DurationMS: time.Since(began).Milliseconds()}
	result.Notices = slices.Concat(
		explainExit(exit, v.Status.Hardware.MemoryMB),
		explainRefusals(v, began),
		explainMountRefusals(v, began),
	)
	c.output.fill(&result)
	return result, nil
}

func commandInput(streams *op.Streams, current *job.Job, args CommandArgs) (io.Reader, error) {
	switch {
	case args.Background:
		later, err := current.Input()
		return io.MultiReader(strings.NewReader(args.Stdin), later), err
	case args.Stdin != "":
		return strings.NewReader(args.Stdin), nil
	case streams != nil:
		return streams.Stdin, nil
	}
	return nil, nil
}

// capture is where a command's output goes.
type capture struct {
	stdout, stderr io.Writer

	job              *job.Job
	keptOut, keptErr *job.Excerpt
}

func newCapture(current *job.Job, streams *op.Streams) capture {
	c := capture{job: current, keptOut: &job.Excerpt{Limit: stdoutExcerpt}, keptErr: &job.Excerpt{Limit: stderrExcerpt}}
	c.stdout, c.stderr = io.MultiWriter(c.keptOut, current.Writer(jobdir.Stdout)), io.MultiWriter(c.keptErr, current.Writer(jobdir.Stderr))
	if streams != nil && streams.Stdout != nil {
		c.stdout, c.stderr = streams.Stdout, streams.Stderr
	}
	return c
}

// fill gives a result the output that was not streamed.
func (c capture) fill(r *CommandResult) {
	out, missingOut := c.keptOut.Bytes()
	errOut, missingErr := c.keptErr.Bytes()
	r.Output, r.Truncated = newOutput(out, errOut), missingOut+missingErr > 0
	if !r.Truncated {
		return
	}
	if id, err := c.job.Keep(); err != nil {
		r.Notices = append(r.Notices, "The output that is left out could not be kept: "+err.Error()+".")
	} else {
		r.Job, r.Next = id, fmt.Sprintf("%d bytes are left out. Page through all of the output with job_get (`mirage job get %s`).", missingOut+missingErr, id)
	}
}

func explainExit(exit wire.Exit, memoryMB int) (notices []string) {
	switch {
	case exit.OutOfMemory:
		notices = append(notices, fmt.Sprintf("The guest ran out of its %d MiB of memory and killed a process. Give it more with --memory (memory_mb).", memoryMB))
	case exit.Reason != "":
		// It quotes the command, and a job's record keeps it.
		notices = append(notices, redact.Message(exit.Reason, stderrExcerpt))
	}
	if exit.OutputHeld {
		notices = append(notices, "A process that the command left running still holds its output, and what it writes from now on is discarded. "+
			"To get that too, wait for it in the command, or send its output to a file.")
	}
	if exit.LostBytes > 0 {
		notices = append(notices, fmt.Sprintf("%d bytes of output were lost while the guest was out of reach.", exit.LostBytes))
	}
	return notices
}
