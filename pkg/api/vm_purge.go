package api

// VMPurge removes things from the trash for good.
const VMPurge Operation[PurgeArgs, PurgeResult] = "vm_purge"

// PurgeArgs are the arguments of vm_purge.
type PurgeArgs struct {
	Name    string `json:"name,omitempty" desc:"An id from the trash, or a deleted VM's or volume's name. Default: all of the trash." pattern:"name"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to purge. It guards against slips."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be purged."`
}

// PurgeResult is the result of vm_purge.
type PurgeResult struct {
	VMs    []RemovedVM   `json:"vms" desc:"The VMs that are gone for good."`
	Items  []TrashedItem `json:"items,omitempty" desc:"The snapshots, states, volumes and host files that are."`
	DryRun bool          `json:"dry_run" desc:"Whether nothing was changed."`
}
