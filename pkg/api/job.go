package api

import "time"

// JobState is how far a job is.
type JobState string

// The states. A command that exits with a failure status has finished too.
const (
	JobRunning   JobState = "running"
	JobFinished  JobState = "finished"
	JobFailed    JobState = "failed"
	JobCancelled JobState = "cancelled"
)

// Pending stands in for the result of any call that goes on as a job.
type Pending struct {
	Job     string `json:"job,omitempty" desc:"Id to pass to job_get, when the work goes on or its output was cut."`
	Running bool   `json:"running,omitempty" desc:"True when the work has not finished. The result then comes from job_get."`
	Next    string `json:"next,omitempty" desc:"What to call next, when there is more to fetch."`
}

// UndoablePending is the Pending of a call that has taken a checkpoint.
type UndoablePending struct {
	Pending
	Undoable
	// Forwards are the ports of a run, which its caller needs while the command runs.
	Forwards []Forward `json:"forwards,omitempty" desc:"The ports of its VM."`
}

// JobSummary is what every result says of a job.
type JobSummary struct {
	Job      string    `json:"job" desc:"The job's id."`
	Tool     string    `json:"tool" desc:"The tool called."`
	Name     string    `json:"name,omitempty" desc:"Its VM."`
	Command  string    `json:"command,omitempty" desc:"The start of its command."`
	PID      int       `json:"pid,omitempty" desc:"Its pid in the guest."`
	TTY      bool      `json:"tty,omitempty" desc:"Has a terminal."`
	State    JobState  `json:"state" desc:"finished: any exit code. failed: Mirage could not do the work." enum:"running,finished,failed,cancelled"`
	Running  bool      `json:"running" desc:"Whether it still runs."`
	Waiting  State     `json:"waiting,omitempty" desc:"Set while its VM stands still, until vm_resume." enum:"paused,suspended"`
	ExitCode *int      `json:"exit_code,omitempty" desc:"Its exit status, once it has one."`
	TimedOut bool      `json:"timed_out,omitempty" desc:"Whether it was killed at timeout_s."`
	Started  time.Time `json:"started" desc:"When it began."`
	Ended    time.Time `json:"ended,omitzero" desc:"When it ended."`
	Progress *Progress `json:"progress,omitempty" desc:"Its current step."`
	Error    string    `json:"error,omitempty" desc:"Why it failed: code, cause and next step."`
	Undoable
}

// Progress is the state of one step of slow work.
type Progress struct {
	Step     string `json:"step" desc:"What is being done."`
	Done     int64  `json:"done,omitempty" desc:"Bytes handled so far."`
	Total    int64  `json:"total,omitempty" desc:"Bytes in all, when known."`
	Finished bool   `json:"finished,omitempty" desc:"Whether the step has ended."`
	Warning  string `json:"warning,omitempty" desc:"Why it may fail."`
}

// StepVMHalted is the Step that the follower of a job is told of whenever that job's VM is found
// paused or suspended.
const StepVMHalted = "Waiting for the VM"
