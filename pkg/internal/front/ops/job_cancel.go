package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.JobCancel, &definition[api.JobCancelArgs, jobPlan[api.JobCancelArgs], api.JobSummary]{
		facts: op.Facts{
			Title: "Cancel a job",
			Description: "End a running job: a command is killed with all its children, the VM of a " +
				"vm_run is destroyed, and a download stops where it can resume. Its output so far stays " +
				"for job_get. A job that has ended is left as it is. Returns the job's state.",
			Toolset:    op.Jobs,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToFront,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveJobCancel,
		run:     runJobCancel,
	})
}

func resolveJobCancel(
	_ context.Context, c *Call, args *api.JobCancelArgs,
) (jobPlan[api.JobCancelArgs], error) {
	plan, j, err := planOnJob(c, *args, args.Job, api.VMExec)
	if err != nil {
		return plan, err
	}
	// Only a guest that runs can kill a process, so one that stands still is woken.
	if j.VMID != "" && j.Waiting() != "" {
		plan.Imply(api.VMStart)
		plan.Config = &j.Machine.Config
	}
	return plan, nil
}

func runJobCancel(ctx context.Context, c *Call, plan jobPlan[api.JobCancelArgs]) (api.JobSummary, error) {
	j, err := c.Jobs.Get(plan.jobID)
	if err != nil {
		return api.JobSummary{}, err
	}
	j, err = c.Jobs.Cancel(ctx, j)
	if err != nil {
		return api.JobSummary{}, err
	}
	return summarizeJob(j), nil
}
