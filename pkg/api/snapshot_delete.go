package api

// SnapshotDelete moves a snapshot to the trash, or deletes it for good.
const SnapshotDelete Operation[SnapshotDeleteArgs, SnapshotResult] = "snapshot_delete"

// SnapshotDeleteArgs are the arguments of snapshot_delete.
type SnapshotDeleteArgs struct {
	Name     string `json:"name" desc:"The VM that has the snapshot to delete." pattern:"name"`
	Snapshot string `json:"snapshot" desc:"The snapshot to delete, from snapshot_list." pattern:"name"`
	DryRun   bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	PurgeArg
}
