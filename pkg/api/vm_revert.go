package api

// VMRevert puts a VM back to a snapshot.
const VMRevert Operation[RevertArgs, RevertResult] = "vm_revert"

// RevertArgs are the arguments of vm_revert.
type RevertArgs struct {
	Name     string `json:"name" desc:"The VM to take back, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"The snapshot to go back to, from vm_info, or a result's checkpoint. Default: the latest of either." pattern:"name"`
	Undo     bool   `json:"undo,omitempty" desc:"Go back to the state that the last revert replaced."`
	DryRun   bool   `json:"dry_run,omitempty" desc:"Only report the snapshot, its age and the jobs that would end."`
	Force    bool   `json:"force,omitempty" desc:"Also revert a volume that another VM or a run has had since."`
	PurgeArg
}

// RevertResult is the result of vm_revert.
type RevertResult struct {
	VMResult
	Snapshot     string   `json:"snapshot" desc:"The snapshot that it went back to."`
	AgeS         int64    `json:"age_s" desc:"Seconds since the snapshot was taken."`
	JobsEnded    []string `json:"jobs_ended,omitempty" desc:"Running jobs that the snapshot lacks, and that end."`
	JobsRestored []string `json:"jobs_restored,omitempty" desc:"Ended jobs that the snapshot has, and that run again."`
	TrashID      string   `json:"trash_id,omitempty" desc:"Id in the trash of the state that was replaced."`
	DryRun       bool     `json:"dry_run" desc:"Whether nothing was changed."`
}
