package ops

import (
	"context"
	"fmt"
	"math"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.JobList, &definition[api.JobListArgs, plainPlan[api.JobListArgs], api.JobListResult]{
		facts: op.Facts{
			Title: "List jobs",
			Description: "List background commands, downloads and installs, newest first, with the state " +
				"and exit code of each. It includes those of earlier servers, so it finds a lost id. " +
				"job_get gives a job's output and result.",
			Toolset:    op.Jobs,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Idempotent: true,
		},
		resolve: takeArgs[api.JobListArgs],
		run:     runJobList,
	})
}

func runJobList(_ context.Context, c *Call, plan plainPlan[api.JobListArgs]) (api.JobListResult, error) {
	var all []api.JobSummary
	for _, j := range c.Jobs.List() {
		_, isVisible := vmOfVisibleJob(c, j)
		if isVisible && (!plan.args.Running || j.State == api.JobRunning) {
			all = append(all, summarizeJob(j))
		}
	}
	newestFirst := func(s api.JobSummary) string {
		return fmt.Sprintf("%019d %s", math.MaxInt64-s.Started.UnixNano(), s.Job)
	}
	jobs, next := op.Page(all, plan.args.Paging, newestFirst)
	return api.JobListResult{Jobs: jobs, NextCursor: next}, nil
}
