package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
)

func init() {
	register(api.JobGet, &definition[api.JobGetArgs, jobPlan[api.JobGetArgs], api.JobGetResult]{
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

func resolveJobGet(_ context.Context, c *Call, args *api.JobGetArgs) (jobPlan[api.JobGetArgs], error) {
	plan, _, err := planOnJob(c, *args, args.Job, api.FileRead)
	return plan, err
}

func runJobGet(ctx context.Context, c *Call, plan jobPlan[api.JobGetArgs]) (api.JobGetResult, error) {
	offset, maxBytes := plan.args.Offset, plan.args.MaxBytes
	output := c.Jobs.Folder.Dir(plan.jobID)
	pageIsFull := func(vmjobs.Job) bool { return offset >= 0 && output.End() > offset+int64(maxBytes) }
	j, err := c.Jobs.Await(ctx, plan.jobID, time.Duration(plan.args.WaitS)*time.Second, pageIsFull)
	if err != nil {
		return api.JobGetResult{}, err
	}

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
	result := storedResult(c, j)
	return api.JobGetResult{
		JobSummary:    summarizeJob(j),
		CommandOutput: newOutput(window.Stdout, window.Stderr),
		NextOffset:    window.Next,
		More:          window.More,
		LostBytes:     window.Lost,
		Notices:       append(rewindNotices(j), outcomeOf(result).Notices...),
		Result:        withoutOutput(result),
	}, nil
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
