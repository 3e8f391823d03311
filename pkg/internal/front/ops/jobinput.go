package ops

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	// inputTimeout is how long a command has to make room for its input.
	inputTimeout = 30 * time.Second
	// inputChunk is how much of a caller's stream is in memory at once.
	inputChunk = 256 << 10
)

// JobInput is job_input.
var JobInput = &def[JobInputArgs, JobInputResult]{
	Info: op.Info{
		Name: "job_input", Title: "Send input to a job", Toolset: op.Jobs, Effect: op.Change, Overwrites: true, OpenWorld: true,
		Description: "Write to the standard input of a running command that vm_exec or vm_run started with background, for example to answer a " +
			"prompt. Nothing is added, so end a line with a newline. Set eof to close the input. Returns how many bytes the command took; " +
			"read its answer with job_get.",
	},
	Resolve: func(_ context.Context, c *call, in *JobInputArgs) (op.Needs, error) {
		return needJob(c, in.Job, "vm_exec")
	},
	Run: feedJob,
}

// JobInputArgs are the arguments of job_input.
type JobInputArgs struct {
	Job   string `json:"job" desc:"The background job to write to." pattern:"name"`
	Stdin string `json:"stdin,omitempty" desc:"The text to send."`
	EOF   bool   `json:"eof,omitempty" desc:"Close the input after the text."`
}

// JobInputResult is the result of job_input.
type JobInputResult struct {
	Job   string `json:"job" desc:"The job's id."`
	Bytes int    `json:"bytes" desc:"How many bytes were sent."`
	EOF   bool   `json:"eof" desc:"Whether the input is now closed."`
}

// feedJob sends the text, or the caller's stdin if that is attached.
func feedJob(ctx context.Context, c *call, in JobInputArgs) (JobInputResult, error) {
	record, err := findJob(c, in.Job)
	if err != nil {
		return JobInputResult{}, err
	}
	if !record.TakesInput {
		return JobInputResult{}, errdefs.New(api.CodeWrongState, "%s takes no input", record.ID).
			WithHint("Only a command that was started with `mirage exec -d` (background) does.")
	}
	input := &inputSender{host: c.Host, job: record}
	if c.Streams != nil && c.Streams.Stdin != nil {
		if err := input.stream(ctx, c.Streams.Stdin); err != nil {
			return JobInputResult{}, err
		}
	}
	err = input.send(ctx, []byte(in.Stdin), in.EOF)
	return JobInputResult{Job: record.ID, Bytes: input.sent, EOF: in.EOF}, err
}

// inputSender counts what one call sends to a job.
type inputSender struct {
	host *machine.Host
	job  machine.Job
	sent int
}

// stream passes source on as it comes, and no faster than the command reads.
func (i *inputSender) stream(ctx context.Context, source io.Reader) error {
	// A read of a terminal cannot be interrupted, but one of this pipe can.
	reader, writer := io.Pipe()
	defer reader.Close()
	defer context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.CopyBuffer(writer, struct{ io.Reader }{source}, make([]byte, inputChunk))
		writer.CloseWithError(err)
	}()
	for chunk := make([]byte, inputChunk); ; {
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
	taken, err := i.host.FeedJob(ctx, i.job, data, last, inputTimeout)
	i.sent += taken
	if err != nil || taken == len(data) {
		return err
	}
	full := errdefs.New(api.CodeTimeout, "the command took only the first %d bytes of this input", i.sent)
	if now, err := i.host.Job(i.job.ID); err == nil && now.Waiting() != "" {
		return full.WithHint("Its VM is %s. Send the rest after `mirage resume %s` (vm_resume).", now.Waiting(), now.VM)
	}
	return full.WithHint("Send the rest once it is reading again.")
}
