package vm

import "time"

// Job is a background command whose process is in a saved memory, and how far the
// host had followed it by then.
type Job struct {
	// ID names the job on the host and the command in the guest.
	ID string `json:"id"`
	// VMID is the VM whose job it is. A clone has the same process, but not as a job.
	VMID  string    `json:"vm_id"`
	Began time.Time `json:"began"`

	// Output counts the bytes that the command had written, and Lost those that never reached the host.
	Output int64 `json:"output,omitempty"`
	Lost   int64 `json:"lost,omitempty"`
	// Logged is the length of the job's log, which a revert does not take back.
	Logged int64 `json:"logged,omitempty"`

	// PendingFile, in the job's folder, has the command's input from the offset Input on.
	Input       int64  `json:"input,omitempty"`
	PendingFile string `json:"pending_file,omitempty"`
	InputEnded  bool   `json:"input_ended,omitempty"`
}

// JobsOf returns the jobs that a VM has in this memory, which may be nil.
func (m *Memory) JobsOf(vmID string) []Job {
	if m == nil {
		return nil
	}
	var jobs []Job
	for _, job := range m.Jobs {
		if job.VMID == vmID && CheckName(job.ID) == nil {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// JobIDs returns the ids of JobsOf.
func (m *Memory) JobIDs(vmID string) []string {
	var ids []string
	for _, job := range m.JobsOf(vmID) {
		ids = append(ids, job.ID)
	}
	return ids
}
