package api

// SnapshotRename gives a snapshot another name.
const SnapshotRename Operation[SnapshotRenameArgs, SnapshotResult] = "snapshot_rename"

// SnapshotRenameArgs are the arguments of snapshot_rename.
type SnapshotRenameArgs struct {
	Name     string `json:"name" desc:"The VM that has the snapshot to rename." pattern:"name"`
	Snapshot string `json:"snapshot" desc:"Its present name, from snapshot_list." pattern:"name"`
	NewName  string `json:"new_name" desc:"The name that it is to have." pattern:"name"`
}
