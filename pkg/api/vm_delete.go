package api

import "time"

// VMDelete moves a VM to the trash, or deletes it for good.
const VMDelete Operation[DeleteArgs, DeleteResult] = "vm_delete"

// DeleteArgs are the arguments of vm_delete.
type DeleteArgs struct {
	Name    string `json:"name" desc:"The VM to delete, from vm_list." pattern:"name"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to delete. It guards against slips."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	Force   bool   `json:"force,omitempty" desc:"Stop the VM first if it is running."`
	Purge   bool   `json:"purge,omitempty" desc:"Delete it for good, with no stay in the trash."`
}

// DeleteResult is the result of vm_delete.
type DeleteResult struct {
	RemovedVM
	DryRun           bool      `json:"dry_run" desc:"Whether nothing was changed."`
	RecoverableUntil time.Time `json:"recoverable_until,omitzero" desc:"When it leaves the trash, unless a disk quota needs the room sooner. Absent if it is gone for good."`
}

// RemovedVM is a VM that a call deletes.
type RemovedVM struct {
	Name      string   `json:"name" desc:"The VM."`
	ID        string   `json:"id" desc:"Its id."`
	Snapshots []string `json:"snapshots" desc:"The snapshots that go with it."`
	Bytes     int64    `json:"bytes" desc:"Host space that only it takes."`
}
