package ops

import (
	"encoding/json"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// jobPlan is the plan of a call on one job. A job's id never passes to another.
type jobPlan[Args any] struct {
	op.Needs
	jobID string
	args  Args
}

// planOnJob begins such a plan. To do this to another caller's job amounts to the operation
// ifAnothers on that job's VM.
func planOnJob[Args any](
	c *Call, args Args, id string, ifAnothers api.Named,
) (jobPlan[Args], vmjobs.Job, error) {
	plan := jobPlan[Args]{jobID: id, args: args}
	j, err := c.Jobs.Get(id)
	if err != nil {
		return plan, j, err
	}
	v, isVisible := vmOfVisibleJob(c, j)
	if !isVisible {
		return plan, j, job.NotFound(id)
	}
	if j.VM != "" {
		plan.VMs = []string{j.VM}
	}
	if v != nil {
		plan.AddTarget(op.VMTarget, j.VM, v.ID)
	}
	if !c.owns(j.Owner) {
		plan.Require(ifAnothers)
	}
	return plan, j, nil
}

// vmOfVisibleJob shows a caller its own jobs, and others' in the kept VMs that it sees.
// There the gate can tell whether the job reached further than the caller may;
// of a run that is over, nothing is left to check. v is the VM that the gate has to judge.
// It can be nil for a person, and for the caller's own job.
func vmOfVisibleJob(c *Call, j vmjobs.Job) (v *store.VM, isVisible bool) {
	if c.Client.IsPerson() || c.owns(j.Owner) {
		return j.Machine, true
	}
	v, err := c.findVM(j.VM)
	if err != nil || j.VMID != "" && j.VMID != v.ID {
		return nil, false
	}
	return v, v.Role == store.Kept && v.Created.Before(j.Started) && c.Scope.Sees(j.VM, j.Owner)
}

// storedResult returns what a job's call has returned, if it has.
func storedResult(c *Call, j vmjobs.Job) json.RawMessage {
	if !endedUnderSupervisor(j) {
		return j.Result
	}
	return op.Encode(handedOverResult(c, j))
}

func endedUnderSupervisor(j vmjobs.Job) bool { return j.VMID != "" && j.State == api.JobFinished }

// commandOutcome is the part of a stored result that says how a command ended.
type commandOutcome struct {
	ExitCode *int     `json:"exit_code"`
	TimedOut bool     `json:"timed_out"`
	Notices  []string `json:"notices"`
}

func outcomeOf(result json.RawMessage) commandOutcome {
	var outcome commandOutcome
	_ = json.Unmarshal(result, &outcome) // a job without a result has no outcome
	return outcome
}

func summarizeJob(j vmjobs.Job) api.JobSummary {
	outcome := outcomeOf(j.Result)
	if endedUnderSupervisor(j) {
		exit := j.Status.Ending.Exit
		outcome = commandOutcome{ExitCode: &exit.Code, TimedOut: exit.TimedOut}
	}
	summary := api.JobSummary{
		Job:      j.ID,
		Tool:     j.Op,
		Name:     j.VM,
		Command:  j.Command,
		PID:      j.PID,
		TTY:      j.Terminal,
		State:    j.State,
		Running:  j.State == api.JobRunning,
		Waiting:  j.Waiting(),
		ExitCode: outcome.ExitCode,
		TimedOut: outcome.TimedOut,
		Started:  j.Started,
		Ended:    j.Ended,
		Progress: (*api.Progress)(j.Progress),
		Undoable: api.Undoable{Checkpoint: j.Checkpoint},
	}
	if j.Error != nil {
		summary.Error = describeError(j.Error)
	}
	return summary
}
