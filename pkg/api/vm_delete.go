package api

import "time"

// VMDelete moves a VM to the trash, or deletes it for good.
const VMDelete Operation[DeleteArgs, DeleteResult] = "vm_delete"

// DeleteArgs are the arguments of vm_delete.
type DeleteArgs struct {
	Name        string `json:"name,omitempty" desc:"The VM to delete, from vm_list." pattern:"name"`
	Match       string `json:"match,omitempty" desc:"A glob instead, such as try-*, or * for all." min:"1" max:"1000" holds:"text"`
	ReplaceWith string `json:"replace_with,omitempty" desc:"A fork that takes over its name, forwards and lifetime." pattern:"name"`
	Confirm     bool   `json:"confirm,omitempty" desc:"Must be true to delete."`
	DryRun      bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	Force       bool   `json:"force,omitempty" desc:"Stop the VM first if it is running."`
	Purge       bool   `json:"purge,omitempty" desc:"Delete it for good, with no stay in the trash."`
}

// DeleteResult is the result of vm_delete.
type DeleteResult struct {
	RemovedVM
	DryRun           bool        `json:"dry_run" desc:"Whether nothing was changed."`
	RecoverableUntil time.Time   `json:"recoverable_until,omitzero" desc:"When it leaves the trash, unless a disk quota needs the room sooner. Absent if it is gone for good."`
	VMs              []RemovedVM `json:"vms,omitempty" desc:"With match, the VMs that were deleted. bytes is then their sum."`
	Failed           []FailedVM  `json:"failed,omitempty" desc:"With match, those that were not."`
	Replacement      *VMSummary  `json:"replacement,omitempty" desc:"With replace_with, the VM that has its place."`
	Notices          []string    `json:"notices,omitempty" desc:"What the replacement has not taken over."`
}

// FailedVM is one of a call's several VMs, on which it has failed. The audit trail records
// those in a result's member failed.
type FailedVM struct {
	Name  string `json:"name" desc:"The VM."`
	Error string `json:"error" desc:"Why: the code, the cause and what to do."`
}

// RemovedVM is a VM that a call deletes.
type RemovedVM struct {
	Name      string   `json:"name,omitempty" desc:"The VM."`
	ID        string   `json:"id,omitempty" desc:"Its id."`
	Snapshots []string `json:"snapshots" desc:"The snapshots that go with it."`
	Bytes     int64    `json:"bytes" desc:"Host space that only it takes."`
}
