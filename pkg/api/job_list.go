package api

// JobList lists the jobs.
const JobList Operation[JobListArgs, JobListResult] = "job_list"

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
