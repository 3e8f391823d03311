package api

// JobCancel ends a job.
const JobCancel Operation[JobCancelArgs, JobSummary] = "job_cancel"

// JobCancelArgs are the arguments of job_cancel.
type JobCancelArgs struct {
	Job string `json:"job" desc:"The job to end, from job_list." pattern:"name"`
}
