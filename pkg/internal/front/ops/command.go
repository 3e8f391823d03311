package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/redact"
)

// Every command takes one path, whichever face it comes from and wherever its VM is:
//
//  1. On the caller's machine, connectCommand decides where its input comes from and where
//     its output goes: the caller's own streams, or the call's job.
//  2. On the VM's host, execute runs it on those streams.
//  3. Back on the caller's machine, commandIO.fill adds the kept output to the result.
//
// runCommand does all three on one machine. In a fleet, relayCommand does the first and
// the last on the front, and the host's runCommand finds a caller with streams.

func checkCommand(args api.CommandArgs) error {
	if args.Command != "" && len(args.Argv) > 0 {
		return errdefs.New(api.CodeInvalidArgument, "both command and argv were given").
			WithHint("Give command for a shell line, or argv for a program.")
	}
	if err := checkShell(args); err != nil {
		return err
	}
	if err := checkTerminalSize(args.TerminalSize); err != nil {
		return err
	}
	_, err := unescapeCommand(args)
	return err
}

func hasCommand(args api.CommandArgs) bool { return args.Command != "" || len(args.Argv) > 0 }

func unescapeCommand(args api.CommandArgs) (api.CommandArgs, error) {
	args, err := args.Unescaped()
	if err != nil {
		const format = "with escaped, each %% must begin a byte: %w"
		return args, errdefs.New(api.CodeInvalidArgument, format, err).
			WithHint("Write a percent sign as %%25.")
	}
	return args, nil
}

// commandMarks returns what a fleet's host records of a command besides its arguments.
func commandMarks(c *Call) op.Marks {
	if c.Front == nil {
		return op.Marks{}
	}
	return op.Marks{OpenStdin: c.Streams.HasInput(), FrontFiles: c.FrontFiles}
}

// describeCommand notes the command in its job's record.
func describeCommand(j *job.Job, vmName string, args api.CommandArgs) {
	args, _ = args.Unescaped() // checkCommand reports a malformed one
	if args.TTY {
		j.SetTerminal()
	}
	if len(args.Argv) > 0 {
		j.DescribeArgv(vmName, args.Argv)
		return
	}
	j.Describe(vmName, args.Command)
}

// runCommand runs a command to its end.
func runCommand(
	ctx context.Context, c *Call, guest *machine.Guest, args api.CommandArgs,
) (api.CommandResult, error) {
	describeCommand(c.Job, guest.VM.Name, args)
	connection := connectCommand(c.Job, c.Streams, args)
	result, err := execute(ctx, c, guest, args, connection.streams)
	if err != nil {
		return api.CommandResult{}, err
	}
	connection.fill(&result)
	return result, nil
}

// relayCommand is the front's half of a command in a fleet. The host gets all of the call's
// arguments, so its rules, approvals and audit trail cover what they would on one machine.
// resultOf finds the command's part in the operation's result.
func relayCommand[Out any](
	ctx context.Context, r Relay, host op.Caller, args api.ExecArgs, resultOf func(*Out) *api.CommandResult,
) (Out, error) {
	var out Out
	if err := checkBackground(r.Request.Streams, args.CommandArgs); err != nil {
		return out, err
	}
	describeCommand(r.Job, args.Name, args.CommandArgs)
	connection := connectCommand(r.Job, r.Request.Streams, args.CommandArgs)

	req := r.Request
	// The host cannot tell that a model reads this output, since it sees a caller with streams.
	if needsPlainTerminal(req.Client, req.Streams, args.CommandArgs) {
		req.Args = op.EditObject(req.Args, func(members op.Members) {
			members["env"] = op.Encode(withPlainTerminal(args.Env))
		})
	}
	req.Streams = &connection.streams
	result, err := host.Call(ctx, req)
	if err != nil {
		return out, err
	}
	if err := json.Unmarshal(result.Value, &out); err != nil {
		return out, err
	}
	connection.fill(resultOf(&out))
	return out, nil
}

// execute runs a command in a guest, on streams that take its output.
func execute(
	ctx context.Context, c *Call, guest *machine.Guest, args api.CommandArgs, streams op.Streams,
) (api.CommandResult, error) {
	exec, err := prepareExec(ctx, c, guest, args)
	if err != nil {
		return api.CommandResult{}, err
	}
	stdio := agentclient.Stdio{
		Stdin:   commandInput(args, streams.Stdin),
		Stdout:  streams.Stdout,
		Stderr:  streams.Stderr,
		Started: streams.Started,
	}
	stopEvents := forwardEvents(ctx, streams.Events, &stdio)
	defer stopEvents()
	if streams.Begins != nil {
		streams.Begins()
	}

	began := time.Now()
	exit, err := guest.Exec(ctx, exec, stdio)
	if err != nil {
		return api.CommandResult{}, guest.Explain(err)
	}
	return api.CommandResult{
		ExitCode:   exit.Code,
		TimedOut:   exit.TimedOut,
		DurationMS: time.Since(began).Milliseconds(),
		Notices: slices.Concat(
			explainExit(exit, guest.VM.Status.Hardware.MemoryMB),
			explainRefusals(c, guest.VM, began),
			explainMountRefusals(guest.VM, began),
		),
	}, nil
}

// prepareExec returns the command as the agent takes it.
func prepareExec(
	ctx context.Context, c *Call, guest *machine.Guest, args api.CommandArgs,
) (wire.Exec, error) {
	args, err := unescapeCommand(args)
	if err != nil {
		return wire.Exec{}, err
	}
	// A guest that cannot take a background command should fail the call, and not a job.
	if args.Background {
		if err := guest.Ping(ctx); err != nil {
			return wire.Exec{}, err
		}
	}
	exec := wire.Exec{
		ID:      c.Job.ID(),
		Command: args.Command,
		Argv:    args.Argv,
		Env:     args.Env,
		Dir:     args.Cwd,
		User:    args.User,
		Timeout: time.Duration(*args.TimeoutS * float64(time.Second)),

		ShFallback: args.ShFallback,
	}
	exec.Dir, err = expandHome(ctx, guest, exec.Dir, exec.User)
	if err != nil {
		return wire.Exec{}, err
	}
	if args.Shell != "" {
		useShell(&exec, args.Shell)
	}
	if args.TTY {
		exec.Terminal = new(firstTerminalSize(c.Streams, args.TerminalSize))
	}
	if args.TTY && c.Streams != nil {
		exec.SSHModes = c.Streams.SSHModes
	}
	if needsPlainTerminal(c.Client, c.Streams, args) {
		exec.Env = withPlainTerminal(exec.Env)
	}
	return exec, nil
}

// commandInput joins the argument stdin with the input that may come later, which is nil if
// there will be none. Only a background command gets both.
func commandInput(args api.CommandArgs, later io.Reader) io.Reader {
	switch {
	case args.EOF:
		return strings.NewReader(args.Stdin)
	case args.Background:
		return io.MultiReader(strings.NewReader(args.Stdin), later)
	case args.Stdin != "":
		return strings.NewReader(args.Stdin)
	default:
		return later
	}
}

func explainExit(exit wire.Exit, memoryMB int) []string {
	var notices []string
	switch {
	case exit.OutOfMemory:
		notices = append(notices, fmt.Sprintf(
			"The guest ran out of its %d MiB of memory and killed a process. "+
				"Give it more with --memory (memory_mb).", memoryMB))
	case exit.Reason != "":
		// The reason quotes the command, and a job's record keeps it.
		notices = append(notices, hint.Verbatim(redact.Message(exit.Reason, stderrExcerpt)))
	}
	if exit.OutputHeld {
		notices = append(notices, "A process that the command left running still holds its output, "+
			"and what it writes from now on is discarded. "+
			"To get that too, wait for it in the command, or send its output to a file.")
	}
	if exit.LostBytes > 0 {
		notices = append(notices, fmt.Sprintf(
			"%d bytes of output were lost while the guest was out of reach.", exit.LostBytes))
	}
	return notices
}
