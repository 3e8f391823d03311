package api

import "time"

// VMList lists the VMs, or the trash.
const VMList Operation[ListArgs, ListResult] = "vm_list"

// ListArgs are the arguments of vm_list.
type ListArgs struct {
	Deleted   bool     `json:"deleted,omitempty" desc:"List the trash: VMs, snapshots and replaced host files."`
	Autostart bool     `json:"autostart,omitempty" desc:"List only the VMs that are set to start at login."`
	Labels    []string `json:"labels,omitempty" desc:"Only VMs with each of these: KEY or KEY=VALUE." max:"256" holds:"text"`
	State     State    `json:"state,omitempty" desc:"Only VMs in this state." enum:"creating,stopped,starting,running,paused,suspended,crashed,broken,unreachable"`
	Paging
}

// ListResult is the result of vm_list.
type ListResult struct {
	VMs        []VMSummary   `json:"vms" desc:"The VMs."`
	Items      []TrashedItem `json:"items,omitempty" desc:"With deleted, what else the trash holds. It follows the last VM."`
	NextCursor string        `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}

// TrashedItem is what a result says of something in the trash that is not a whole VM.
type TrashedItem struct {
	ID      string    `json:"id" desc:"Its id, for vm_recover and vm_purge. The part of a file's id before the dash stands for all that one call replaced."`
	Kind    string    `json:"kind" desc:"snapshot, volume, state (what a revert replaced), file (a replaced host file), changes (for vm_diff) or applied (for an undo)."`
	Name    string    `json:"name" desc:"VM@SNAPSHOT, a volume, the VM and folder that it came from, or the file's path."`
	Host    string    `json:"host,omitempty" desc:"The host that has it, in a fleet."`
	Bytes   int64     `json:"bytes" desc:"Host space that only it takes."`
	Deleted time.Time `json:"deleted" desc:"When it went to the trash."`
	Expires time.Time `json:"expires" desc:"When it will be purged."`
}
