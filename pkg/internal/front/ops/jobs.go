package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// JobSummary is what every result says of a job.
type JobSummary struct {
	Job      string          `json:"job" desc:"The job's id."`
	Tool     string          `json:"tool" desc:"The tool whose call it is."`
	Name     string          `json:"name,omitempty" desc:"The VM that it runs in."`
	Command  string          `json:"command,omitempty" desc:"The start of its command."`
	State    api.JobState    `json:"state" desc:"finished covers any exit code; failed means that Mirage could not do the work." enum:"running,finished,failed,cancelled"`
	Running  bool            `json:"running" desc:"Whether it is still running."`
	Waiting  api.State       `json:"waiting,omitempty" desc:"Set while it stands still because its VM does. vm_resume lets it go on." enum:"paused,suspended"`
	ExitCode *int            `json:"exit_code,omitempty" desc:"The command's exit status, once it has one."`
	TimedOut bool            `json:"timed_out,omitempty" desc:"Whether the command was killed at its timeout_s."`
	Started  time.Time       `json:"started" desc:"When it began."`
	Ended    time.Time       `json:"ended,omitzero" desc:"When it ended."`
	Progress *progress.Event `json:"progress,omitempty" desc:"The step that it is at."`
	Error    string          `json:"error,omitempty" desc:"Why it failed: the code, the cause and what to do."`
}

// commandOutcome is the part of a stored result that says how a command ended.
type commandOutcome struct {
	ExitCode *int     `json:"exit_code"`
	TimedOut bool     `json:"timed_out"`
	Notices  []string `json:"notices"`
}

func outcomeOf(r machine.Job) (outcome commandOutcome) {
	_ = json.Unmarshal(resultOf(r), &outcome) // a job without a result has no outcome
	return outcome
}

func summarizeJob(r machine.Job) JobSummary {
	outcome := outcomeOf(r)
	summary := JobSummary{
		Job: r.ID, Tool: r.Op, Name: r.VM, Command: r.Command, State: r.State, Running: r.State == api.JobRunning,
		Waiting:  r.Waiting(),
		ExitCode: outcome.ExitCode, TimedOut: outcome.TimedOut, Started: r.Started, Ended: r.Ended, Progress: r.Progress,
	}
	if r.Error != nil {
		summary.Error = describeError(r.Error)
	}
	return summary
}

// seesJob shows a caller its own jobs, and others' in the kept VMs that it sees.
// There the gate can tell whether the job reached further than the caller may;
// of a run that is over, nothing is left to check.
func seesJob(c *call, record machine.Job) bool {
	if c.Client.Profile == "" || record.Owner == c.Client.Owner() {
		return true
	}
	v, err := findVM(c, record.VM)
	if err != nil || record.VMID != "" && record.VMID != v.ID {
		return false
	}
	return v.Role == store.Kept && v.Created.Before(record.Started) && c.Scope.Sees(record.VM, record.Owner)
}

func findJob(c *call, id string) (machine.Job, error) {
	record, err := c.Host.Job(id)
	if err == nil && !seesJob(c, record) {
		return machine.Job{}, job.NotFound(id)
	}
	return record, err
}

// needJob resolves a job. To do this to another caller's job amounts to the
// operation ifAnothers on its VM.
func needJob(c *call, id, ifAnothers string) (needs op.Needs, err error) {
	record, err := findJob(c, id)
	if record.VM != "" {
		needs.VMs = []string{record.VM}
	}
	if record.Owner != c.Client.Owner() {
		needs.Requires = []string{ifAnothers}
	}
	return needs, err
}

// JobGet is job_get.
var JobGet = &def[JobGetArgs, JobGetResult]{
	Info: op.Info{
		Name: "job_get", Title: "Follow a job", Toolset: op.Jobs, Effect: op.Read, Idempotent: true,
		Description: "Get a job's state, a page of its output and, once it has ended, its result. A job id comes from any call that returned " +
			"running, or whose output was cut, or from job_list. Pass next_offset back as offset until running and more are both false. " +
			"Jobs outlive this server. A job keeps its first 8 MiB and about its last 56 MiB of output, for a day.",
	},
	Resolve: func(_ context.Context, c *call, in *JobGetArgs) (op.Needs, error) {
		return needJob(c, in.Job, "file_read")
	},
	Run: getJob,
}

// JobGetArgs are the arguments of job_get.
type JobGetArgs struct {
	Job      string `json:"job" desc:"The job to read, such as job-1a2b3c4d5e6f." pattern:"name"`
	Offset   int64  `json:"offset,omitempty" desc:"Byte of the output to start at: the last next_offset. Negative counts from the end. Default 0." min:"-1000000000" max:"9007199254740991"`
	MaxBytes int    `json:"max_bytes,omitempty" desc:"Most output to return. Default 10000." min:"1" max:"1000000" default:"10000"`
	WaitS    int    `json:"wait_s,omitempty" desc:"Seconds to wait, up to 45, for the job to end or for a full page of output. Default 0." min:"0" max:"45"`
}

// JobGetResult is the result of job_get.
type JobGetResult struct {
	JobSummary
	Output
	NextOffset int64           `json:"next_offset" desc:"The offset that follows this page."`
	More       bool            `json:"more" desc:"Whether there is more output at next_offset already."`
	LostBytes  int64           `json:"lost_bytes,omitempty" desc:"Bytes of this range that are no longer kept."`
	Notices    []string        `json:"notices,omitempty" desc:"What Mirage had to say of the command."`
	Result     json.RawMessage `json:"result,omitempty" desc:"What the tool would have returned, less any output."`
}

func getJob(ctx context.Context, c *call, in JobGetArgs) (JobGetResult, error) {
	output := c.Host.Jobs().Dir(in.Job)
	pageIsFull := func(machine.Job) bool { return in.Offset >= 0 && output.End() > in.Offset+int64(in.MaxBytes) }
	record, err := c.Host.AwaitJob(ctx, in.Job, time.Duration(in.WaitS)*time.Second, pageIsFull)
	if err != nil {
		return JobGetResult{}, err
	}
	if in.Offset < 0 {
		in.Offset = max(output.End()+in.Offset, 0)
	}
	window := output.Read(in.Offset, in.MaxBytes)
	if record.State == api.JobRunning && len(window.Stderr) == 0 {
		whole := job.TrimPartialRune(window.Stdout) // its end may be yet to come
		window.Stdout, window.Next = whole, window.Next-int64(len(window.Stdout)-len(whole))
	}
	return JobGetResult{
		JobSummary: summarizeJob(record), Output: newOutput(window.Stdout, window.Stderr),
		NextOffset: window.Next, More: window.More, LostBytes: window.Lost,
		Notices: append(explainJob(record), outcomeOf(record).Notices...), Result: withoutOutput(resultOf(record)),
	}, nil
}

// withoutOutput drops from a command's result what job_get pages by itself.
func withoutOutput(result json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	if json.Unmarshal(result, &fields) != nil || fields["exit_code"] == nil {
		return result
	}
	for _, name := range append(op.Schema[Output]().PropertyOrder, "truncated", "job", "next", "notices") {
		delete(fields, name)
	}
	trimmed, _ := json.Marshal(fields) // it was JSON a moment ago
	return trimmed
}

// JobList is job_list.
var JobList = &def[JobListArgs, JobListResult]{
	Info: op.Info{
		Name: "job_list", Title: "List jobs", Toolset: op.Jobs, Effect: op.Read, Idempotent: true,
		Description: "List background commands, downloads and installs, newest first, with the state and exit code of each. It includes those that " +
			"an earlier server began, so use it to find a job whose id was lost. job_get gives a job's output and result.",
	},
	Run: func(_ context.Context, c *call, in JobListArgs) (result JobListResult, _ error) {
		var all []JobSummary
		for _, record := range c.Host.ListJobs() {
			if seesJob(c, record) && (!in.Running || record.State == api.JobRunning) {
				all = append(all, summarizeJob(record))
			}
		}
		result.Jobs, result.NextCursor = Page(all, in.Paging, func(s JobSummary) string {
			return fmt.Sprintf("%019d %s", math.MaxInt64-s.Started.UnixNano(), s.Job)
		})
		return result, nil
	},
}

// JobListArgs are the arguments of job_list.
type JobListArgs struct {
	Running bool `json:"running,omitempty" desc:"List only the jobs that are still running."`
	Paging
}

// JobListResult is the result of job_list.
type JobListResult struct {
	Jobs       []JobSummary `json:"jobs" desc:"The jobs."`
	NextCursor string       `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}

// JobCancel is job_cancel.
var JobCancel = &def[JobCancelArgs, JobSummary]{
	Info: op.Info{
		Name: "job_cancel", Title: "Cancel a job", Toolset: op.Jobs, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "End a running job: a command is killed with all its children, the VM of a vm_run is destroyed, and a download stops where it " +
			"can resume. Its output so far stays for job_get. A job that has ended is left as it is. Returns the job's state.",
	},
	Resolve: func(_ context.Context, c *call, in *JobCancelArgs) (op.Needs, error) {
		needs, err := needJob(c, in.Job, "vm_exec")
		if err != nil {
			return needs, err
		}
		record, err := findJob(c, in.Job)
		if err == nil && record.VMID != "" && record.Waiting() != "" {
			// Only a guest that runs can kill a process.
			needs.Implies, needs.Config = []string{"vm_start"}, &record.Machine.Config
		}
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in JobCancelArgs) (JobSummary, error) {
		record, err := findJob(c, in.Job)
		if err != nil {
			return JobSummary{}, err
		}
		record, err = c.Host.CancelJob(ctx, record)
		return summarizeJob(record), err
	},
}

// JobCancelArgs are the arguments of job_cancel.
type JobCancelArgs struct {
	Job string `json:"job" desc:"The job to end, from job_list." pattern:"name"`
}
