package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// runLastingCommand is runCommand in a VM that outlives the call. Once the command is a
// job, the VM's supervisor follows it, so it lasts exactly as long as its process does.
func runLastingCommand(ctx context.Context, c *call, guest *machine.Guest, args CommandArgs) (CommandResult, error) {
	command, err := prepareCommand(ctx, c, guest, args)
	if err != nil {
		return CommandResult{}, err
	}
	switch {
	case args.Background:
		return command.runInBackground(ctx)
	case c.Streams == nil && command.job.Followable():
		return command.runUntilDetached(ctx)
	default:
		return command.run(ctx)
	}
}

func (c *command) runInBackground(ctx context.Context) (CommandResult, error) {
	handed := machine.HandedCommand{Exec: &c.exec, Began: time.Now(), Stdin: []byte(c.args.Stdin), MoreInput: true}
	err := c.call.Host.HandOverJob(ctx, c.guest, c.job, handed)
	if errdefs.Is(err, api.CodeUnsupported) {
		// The VM has run since before an upgrade. Then the job depends on this process.
		return c.run(ctx)
	}
	if err != nil {
		return CommandResult{}, err
	}
	c.job.Detach()
	return c.awaitSupervisor(ctx)
}

// runUntilDetached follows the command here until the call has taken so long that it
// becomes a job. If the supervisor cannot take over then, it goes on being followed here.
func (c *command) runUntilDetached(ctx context.Context) (CommandResult, error) {
	handed := machine.HandedCommand{Began: time.Now(), Stdin: []byte(c.args.Stdin)}
	// The command's end changes c.guest.VM, so the hand-over has a copy.
	guest := *c.guest
	guest.VM = new(*c.guest.VM)
	ended, handedOver := make(chan struct{}), make(chan bool, 1)
	go func() {
		select {
		case <-c.job.Detached():
			handedOver <- c.call.Host.HandOverJob(ctx, &guest, c.job, handed) == nil
		case <-ended:
			handedOver <- false
		}
	}()
	// The guest ends this stream when the supervisor opens its own.
	result, err := c.run(ctx)
	close(ended)
	if <-handedOver {
		return c.awaitSupervisor(ctx)
	}
	return result, err
}

// awaitSupervisor waits for a job that was handed over, so that the audit trail gets its
// outcome. The job itself does not need this process.
func (c *command) awaitSupervisor(ctx context.Context) (CommandResult, error) {
	host := c.call.Host
	_ = c.guest.Close() // An ending supervisor waits for its fronts to hang up.
	suspended := func(j machine.Job) bool { return j.Waiting() == api.StateSuspended }
	j, err := host.AwaitJob(ctx, c.job.ID(), math.MaxInt64, suspended)
	if ctx.Err() != nil {
		// The caller gave up before it had the job's id.
		_, _ = host.CancelJob(context.WithoutCancel(ctx), j)
	}
	switch {
	case err != nil:
		return CommandResult{}, err
	case j.State == api.JobFinished:
		return commandResultOf(j), nil
	case j.State == api.JobFailed:
		return CommandResult{}, j.Error
	case j.State == api.JobCancelled:
		return CommandResult{}, context.Canceled
	default:
		return CommandResult{}, errdefs.New(api.CodeWrongState, "%s was suspended, and %s waits with it", j.VM, j.ID)
	}
}

// resultOf returns what a job's call has returned, if it has.
func resultOf(j machine.Job) json.RawMessage {
	if j.VMID == "" || j.State != api.JobFinished {
		return j.Result
	}
	result, _ := op.NewResult(commandResultOf(j)) // plain data
	return result.Value
}

// commandResultOf is the result of a command that a supervisor followed to its exit.
func commandResultOf(j machine.Job) CommandResult {
	exit := j.Status.Ending.Exit
	reported := wire.Exit{OutOfMemory: exit.OutOfMemory, Reason: exit.Reason, LostBytes: exit.LostBytes, OutputHeld: exit.OutputHeld}
	notices := explainExit(reported, exit.MemoryMB)
	if j.Machine != nil {
		notices = append(notices, describeRefusals(j.Machine, exit.NetworkRefusals)...)
		notices = append(notices, describeMountRefusals(j.Machine, exit.MountRefusals)...)
	}
	duration := j.Ended.Sub(j.Started)
	return CommandResult{ExitCode: exit.Code, TimedOut: exit.TimedOut, DurationMS: duration.Milliseconds(), Notices: notices}
}

// explainJob says what a reader of a job's output would not expect.
func explainJob(j machine.Job) []string {
	if j.Status.RewoundAt == nil {
		return nil
	}
	const format = "The VM was reverted, so from offset %d the output goes on from the state that it went back to."
	return []string{fmt.Sprintf(format, *j.Status.RewoundAt)}
}
