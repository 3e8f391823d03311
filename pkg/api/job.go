package api

// JobState is how far a job is.
type JobState string

// The states. A command that exits with a failure status has finished too.
const (
	JobRunning   JobState = "running"
	JobFinished  JobState = "finished"
	JobFailed    JobState = "failed"
	JobCancelled JobState = "cancelled"
)
