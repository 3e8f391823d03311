package api

// SnapshotList lists a VM's snapshots.
const SnapshotList Operation[SnapshotListArgs, SnapshotListResult] = "snapshot_list"

// SnapshotListArgs are the arguments of snapshot_list.
type SnapshotListArgs struct {
	Name string `json:"name" desc:"The VM whose snapshots to list." pattern:"name"`
	Paging
}

// SnapshotListResult is the result of snapshot_list.
type SnapshotListResult struct {
	Name       string            `json:"name" desc:"The VM."`
	Snapshots  []SnapshotSummary `json:"snapshots" desc:"Its snapshots."`
	NextCursor string            `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}
