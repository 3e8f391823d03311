package api

// VMSync merges the host's later changes into a guest's workspace.
const VMSync Operation[SyncArgs, MergeResult] = "vm_sync"

// SyncArgs are the arguments of vm_sync.
type SyncArgs struct {
	Name   string `json:"name" desc:"A VM that has a workspace." pattern:"name"`
	DryRun bool   `json:"dry_run,omitempty" desc:"Only report what it would do."`
	Force  bool   `json:"force,omitempty" desc:"Settle conflicts for the host."`
}
