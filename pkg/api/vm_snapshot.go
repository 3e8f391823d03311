package api

import "time"

// VMSnapshot keeps a VM's present state under a name.
const VMSnapshot Operation[SnapshotArgs, SnapshotResult] = "vm_snapshot"

// SnapshotArgs are the arguments of vm_snapshot.
type SnapshotArgs struct {
	Name     string `json:"name" desc:"The VM to snapshot, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"A new name, such as before-upgrade. Default: snap-N." pattern:"name"`
}

// SnapshotResult is the result of a call that acts on one snapshot.
type SnapshotResult struct {
	Name string `json:"name" desc:"The VM."`
	SnapshotSummary
	PauseMS float64  `json:"pause_ms,omitempty" desc:"How long the VM stood still."`
	TrashID string   `json:"trash_id,omitempty" desc:"Id with which vm_recover brings a deleted one back."`
	DryRun  bool     `json:"dry_run,omitempty" desc:"Whether nothing was changed."`
	Notices []string `json:"notices,omitempty" desc:"What is worth knowing, such as what the snapshot does not cover."`
}

// SnapshotSummary is what every result says of a snapshot.
type SnapshotSummary struct {
	Snapshot  string    `json:"snapshot" desc:"The snapshot's name."`
	Created   time.Time `json:"created,omitzero" desc:"When it was taken."`
	Memory    bool      `json:"memory" desc:"Whether it holds the running processes as well as the disk."`
	Bytes     int64     `json:"bytes" desc:"Host space that deleting it would free."`
	Automatic bool      `json:"automatic,omitempty" desc:"Whether it is a checkpoint, which newer ones push out."`
	Label     string    `json:"label,omitempty" desc:"For one that was taken as a checkpoint, the call that followed it. Untrusted."`
	Error     string    `json:"error,omitempty" desc:"Why it cannot be used, if it is damaged."`
}
