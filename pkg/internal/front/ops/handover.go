package ops

import (
	"context"
	"math"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// runUnderSupervisor has the supervisor start a background command.
func runUnderSupervisor(
	ctx context.Context, c *Call, guest *machine.Guest, args api.CommandArgs,
) (api.CommandResult, error) {
	describeCommand(c.Job, guest.VM.Name, args)
	exec, err := prepareExec(ctx, c, guest, args)
	if err != nil {
		return api.CommandResult{}, err
	}
	// This marks the job as one that takes input. That input goes to the supervisor.
	if _, err := c.Job.Input(); err != nil {
		return api.CommandResult{}, err
	}
	handed := vmjobs.Command{
		Exec:      &exec,
		Began:     time.Now(),
		Stdin:     []byte(args.Stdin),
		MoreInput: !args.EOF,
	}
	if err := c.Jobs.HandOver(ctx, guest, c.Job, handed); err != nil {
		return api.CommandResult{}, err
	}
	c.Job.Detach()
	return awaitSupervisor(ctx, c, guest)
}

// runUntilDetached follows the command here until the call has taken so long that it
// becomes a job. If the supervisor cannot take over then, it goes on being followed here.
func runUntilDetached(
	ctx context.Context, c *Call, guest *machine.Guest, args api.CommandArgs,
) (api.CommandResult, error) {
	handed := vmjobs.Command{Began: time.Now(), Stdin: []byte(args.Stdin)}
	// The command's end changes guest.VM, so the hand-over has a copy.
	handOverGuest := *guest
	handOverGuest.VM = new(*guest.VM)
	started, ended := make(chan struct{}), make(chan struct{})
	handedOver := make(chan bool, 1)
	go func() {
		isDue := awaitHandOver(c.Job.Detached(), started, ended)
		handedOver <- isDue && c.Jobs.HandOver(ctx, &handOverGuest, c.Job, handed) == nil
	}()

	describeCommand(c.Job, guest.VM.Name, args)
	connection := connectCommand(c.Job, nil, args)
	connection.streams.Started = func(pid int) {
		c.Job.SetPID(pid)
		close(started)
	}
	// The guest ends this stream when the supervisor opens its own.
	result, err := execute(ctx, c, guest, args, connection.streams)
	if err == nil {
		connection.fill(&result)
	}
	close(ended)
	if <-handedOver {
		return awaitSupervisor(ctx, c, guest)
	}
	return result, err
}

// awaitHandOver reports whether the call has become a job before its command ended. A slow wake-up
// can make it one before the guest has the command, which the supervisor would then report as lost.
func awaitHandOver(detached, started, ended <-chan struct{}) bool {
	select {
	case <-detached:
	case <-ended:
		return false
	}
	select {
	case <-started:
	case <-time.After(5 * time.Second): // an older agent does not say that it has started
	case <-ended:
		return false
	}
	return true
}

// awaitSupervisor waits for a job that was handed over, so that the audit trail gets its
// outcome. The job itself does not need this process.
func awaitSupervisor(ctx context.Context, c *Call, guest *machine.Guest) (api.CommandResult, error) {
	_ = guest.Close() // An ending supervisor waits for its fronts to hang up.
	isSuspended := func(j vmjobs.Job) bool { return j.Waiting() == api.StateSuspended }
	j, err := c.Jobs.Await(ctx, c.Job.ID(), math.MaxInt64, isSuspended)
	if ctx.Err() != nil {
		// The caller gave up before it had the job's id.
		_, _ = c.Jobs.Cancel(context.WithoutCancel(ctx), j)
	}
	switch {
	case err != nil:
		return api.CommandResult{}, err
	case j.State == api.JobFinished:
		return handedOverResult(c, j), nil
	case j.State == api.JobFailed:
		return api.CommandResult{}, j.Error
	case j.State == api.JobCancelled:
		return api.CommandResult{}, context.Canceled
	default:
		const format = "%s was suspended, so the command %w, %s"
		return api.CommandResult{}, errdefs.New(api.CodeWrongState, format, j.VM, op.ErrGoesOn, j.ID)
	}
}

// handedOverResult is the result of a command that a supervisor followed to its exit.
func handedOverResult(c *Call, j vmjobs.Job) api.CommandResult {
	exit := j.Status.Ending.Exit
	notices := explainExit(wire.Exit{
		OutOfMemory: exit.OutOfMemory,
		Reason:      exit.Reason,
		LostBytes:   exit.LostBytes,
		OutputHeld:  exit.OutputHeld,
	}, exit.MemoryMB)
	if j.Machine != nil {
		notices = append(notices, describeRefusals(c, j.Machine, exit.NetworkRefusals)...)
		notices = append(notices, describeMountRefusals(j.Machine, exit.MountRefusals)...)
	}
	return api.CommandResult{
		ExitCode:   exit.Code,
		TimedOut:   exit.TimedOut,
		DurationMS: j.Ended.Sub(j.Started).Milliseconds(),
		Notices:    notices,
		Undoable:   api.Undoable{Checkpoint: j.Checkpoint},
	}
}
