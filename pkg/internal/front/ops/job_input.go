package ops

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
)

func init() {
	register(api.JobInput, &definition[api.JobInputArgs, jobPlan[api.JobInputArgs], api.JobInputResult]{
		facts: op.Facts{
			Title: "Send input to a job",
			Description: "Write to the standard input of a running command that vm_exec or vm_run " +
				"started with background, for example to answer a prompt. Nothing is added, so end a " +
				"line with a newline. Set eof to close the input. Returns how many bytes the command " +
				"took; read its answer with job_get.",
			Toolset:    op.Jobs,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMExec),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Overwrites: true,
			OpenWorld:  true,
			Unlisted:   []string{"signal", "rows", "columns"},
		},
		resolve: resolveJobInput,
		run:     runJobInput,
	})
}

const (
	// inputTimeout is how long a command has to make room for its input.
	inputTimeout = 30 * time.Second
	// inputChunk is how much of a caller's stream is in memory at once.
	inputChunk = 256 << 10
)

func resolveJobInput(
	_ context.Context, c *Call, args *api.JobInputArgs,
) (jobPlan[api.JobInputArgs], error) {
	if err := checkTerminalSize(args.TerminalSize); err != nil {
		return jobPlan[api.JobInputArgs]{}, err
	}
	if args.Signal != "" {
		name := "SIG" + strings.TrimPrefix(strings.ToUpper(args.Signal), "SIG")
		if unix.SignalNum(name) == 0 {
			unknown := errdefs.New(api.CodeInvalidArgument, "there is no signal %q", args.Signal)
			return jobPlan[api.JobInputArgs]{}, unknown.WithHint("Give a name such as TERM, INT or KILL.")
		}
		args.Signal = name
	}
	plan, _, err := planOnJob(c, *args, args.Job, api.VMExec)
	return plan, err
}

// runJobInput sends the size, the signal, the caller's stdin if that is attached, and then the text.
func runJobInput(
	ctx context.Context, c *Call, plan jobPlan[api.JobInputArgs],
) (api.JobInputResult, error) {
	j, err := c.Jobs.Get(plan.jobID)
	if err != nil {
		return api.JobInputResult{}, err
	}
	if !j.TakesInput {
		return api.JobInputResult{}, errdefs.New(api.CodeWrongState, "%s takes no input", j.ID).
			WithHint("Only a command that was started with `mirage exec -d` (vm_exec) does.")
	}
	events := eventsOf(plan.args)
	for _, event := range events {
		if err := c.Jobs.SendEvent(ctx, j, event, inputTimeout); err != nil {
			return api.JobInputResult{}, err
		}
	}
	input := &inputSender{jobs: c.Jobs, job: j}
	if c.Streams.HasInput() {
		if err := input.stream(ctx, c.Streams.Stdin); err != nil {
			return api.JobInputResult{}, err
		}
	}
	// What has been sent may have ended the command, which an empty text would report as a failure.
	hasSent := len(events) > 0 || input.sent > 0
	if !hasSent || plan.args.Stdin != "" || plan.args.EOF {
		if err := input.send(ctx, []byte(plan.args.Stdin), plan.args.EOF); err != nil {
			return api.JobInputResult{}, err
		}
	}
	return api.JobInputResult{Job: j.ID, Bytes: input.sent, EOF: plan.args.EOF}, nil
}

func eventsOf(args api.JobInputArgs) (events []op.Event) {
	if args.Rows > 0 {
		events = append(events, op.Event{Rows: args.Rows, Columns: args.Columns})
	}
	if args.Signal != "" {
		events = append(events, op.Event{Signal: args.Signal})
	}
	return events
}

// inputSender counts what one call sends to a job.
type inputSender struct {
	jobs *vmjobs.Service
	job  vmjobs.Job
	sent int
}

// stream passes source on as it comes, and no faster than the command reads.
func (i *inputSender) stream(ctx context.Context, source io.Reader) error {
	// A read of a terminal cannot be interrupted, but one of this pipe can.
	reader, writer := io.Pipe()
	defer reader.Close()
	stop := context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	defer stop()
	go func() {
		// The wrapper hides the source's WriteTo, which would use smaller chunks.
		_, err := io.CopyBuffer(writer, struct{ io.Reader }{source}, make([]byte, inputChunk))
		writer.CloseWithError(err)
	}()
	chunk := make([]byte, inputChunk)
	for {
		n, err := reader.Read(chunk)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := i.send(ctx, chunk[:n], false); err != nil {
			return err
		}
	}
}

func (i *inputSender) send(ctx context.Context, data []byte, last bool) error {
	taken, err := i.jobs.Feed(ctx, i.job, data, last, inputTimeout)
	i.sent += taken
	if err != nil || taken == len(data) {
		return err
	}
	full := errdefs.New(api.CodeTimeout, "the command took only the first %d bytes of this input", i.sent)
	if now, err := i.jobs.Get(i.job.ID); err == nil && now.Waiting() != "" {
		return full.WithHint("Its VM is %s. Send the rest after `mirage resume %s` (vm_resume).", now.Waiting(), now.VM)
	}
	return full.WithHint("Send the rest once it is reading again.")
}
