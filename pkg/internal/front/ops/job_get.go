package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
)

func init() {
	register(api.JobGet, &definition[api.JobGetArgs, jobGetPlan, api.JobGetResult]{
		facts: op.Facts{
			Title: "Follow a job",
			Description: "Get a job's state, a page of its output and, once it has ended, its result. " +
				"A job id comes from any call that returned running, or whose output was cut, or from " +
				"job_list. Pass next_offset back as offset until running and more are both false. Jobs " +
				"outlive this server. A job keeps its first 8 MiB and about its last 56 MiB of output, " +
				"for a day.",
			Toolset:    op.Jobs,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Idempotent: true,
		},
		resolve: resolveJobGet,
		run:     runJobGet,
	})
}

const (
	// longestJobWaitS is the max of the argument wait_s.
	longestJobWaitS = 45
	maxMatchedLine  = 400
)

type jobGetPlan struct {
	jobPlan[api.JobGetArgs]
	// waitFor is nil unless the call waits for a line.
	waitFor *regexp.Regexp
}

func resolveJobGet(_ context.Context, c *Call, args *api.JobGetArgs) (plan jobGetPlan, err error) {
	if args.WaitFor != "" {
		plan.waitFor, err = regexp.Compile(args.WaitFor)
		if err != nil {
			return plan, errdefs.New(api.CodeInvalidArgument, "the line to wait for: %w", err).
				WithHint("Write it in RE2 syntax, with a backslash before a ( or [ that is plain text.")
		}
		args.WaitS = cmp.Or(args.WaitS, longestJobWaitS)
	}
	plan.jobPlan, _, err = planOnJob(c, *args, args.Job, api.FileRead)
	return plan, err
}

func runJobGet(ctx context.Context, c *Call, plan jobGetPlan) (api.JobGetResult, error) {
	offset, maxBytes := plan.args.Offset, plan.args.MaxBytes
	output := c.Jobs.Folder.Dir(plan.jobID)
	wait := time.Duration(plan.args.WaitS) * time.Second
	if plan.waitFor != nil {
		return awaitLine(ctx, c, plan, wait)
	}
	if c.Streams.TakesOutput() {
		return followJob(ctx, c, plan.jobID, offset, wait)
	}
	pageIsFull := func(vmjobs.Job) bool { return offset >= 0 && output.End() > offset+int64(maxBytes) }
	j, err := c.Jobs.Await(ctx, plan.jobID, wait, pageIsFull)
	if err != nil {
		return api.JobGetResult{}, err
	}
	return pageOfJob(c, j, output, offset, maxBytes), nil
}

// awaitLine waits until a line matches, the job ends or the wait is over.
func awaitLine(ctx context.Context, c *Call, plan jobGetPlan, wait time.Duration) (api.JobGetResult, error) {
	output := c.Jobs.Folder.Dir(plan.jobID)
	offset := plan.args.Offset
	if offset < 0 {
		offset = max(output.End()+offset, 0)
	}
	watch := job.WatchLines(output, plan.waitFor, offset)
	j, err := c.Jobs.Await(ctx, plan.jobID, wait, func(vmjobs.Job) bool { return watch.Look(false) })
	if err != nil {
		return api.JobGetResult{}, err
	}
	result := pageOfJob(c, j, output, plan.args.Offset, plan.args.MaxBytes)
	// This look comes after the page was read, so that no match lies unseen before next_offset.
	result.Matched = new(watch.Look(j.State != api.JobRunning))
	line := watch.Line
	if len(line) > maxMatchedLine {
		line = line[max(plan.waitFor.FindIndex(line)[0]-maxMatchedLine/4, 0):]
	}
	result.MatchedLine = strings.ToValidUTF8(string(line[:min(len(line), maxMatchedLine)]), "")
	return result, nil
}

func pageOfJob(c *Call, j vmjobs.Job, output jobdir.Dir, offset int64, maxBytes int) api.JobGetResult {
	if offset < 0 {
		offset = max(output.End()+offset, 0)
	}
	window := output.Read(offset, maxBytes)
	// The rest of the last character may be yet to come, so it is left for the next page.
	if j.State == api.JobRunning && len(window.Stderr) == 0 {
		whole := job.TrimPartialRune(window.Stdout)
		window.Next -= int64(len(window.Stdout) - len(whole))
		window.Stdout = whole
	}
	return describeJob(c, j, window)
}

func describeJob(c *Call, j vmjobs.Job, window jobdir.Window) api.JobGetResult {
	result := storedResult(c, j)
	return api.JobGetResult{
		JobSummary:    summarizeJob(j),
		CommandOutput: newOutput(window.Stdout, window.Stderr),
		NextOffset:    window.Next,
		More:          window.More,
		LostBytes:     window.Lost,
		Notices:       append(rewindNotices(j), outcomeOf(result).Notices...),
		Result:        withoutOutput(result),
	}
}

// rewindNotices says what a reader of a job's output would not expect.
func rewindNotices(j vmjobs.Job) []string {
	if j.Status.RewoundAt == nil {
		return nil
	}
	const format = "The VM was reverted, " +
		"so from offset %d the output goes on from the state that it went back to."
	return []string{fmt.Sprintf(format, *j.Status.RewoundAt)}
}

// withoutOutput drops from a command's result what job_get pages by itself.
func withoutOutput(result json.RawMessage) json.RawMessage {
	var members op.Members
	if json.Unmarshal(result, &members) != nil || members["exit_code"] == nil {
		return result
	}
	paged := append(op.Schema[api.CommandOutput]().PropertyOrder, "truncated", "job", "next", "notices")
	for _, name := range paged {
		delete(members, name)
	}
	return op.Encode(members)
}
