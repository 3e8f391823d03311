package api

import "time"

// VolumeList lists the named volumes.
const VolumeList Operation[VolumeListArgs, VolumeListResult] = "volume_list"

// VolumeListArgs are the arguments of volume_list.
type VolumeListArgs struct{ Paging }

// VolumeListResult is the result of volume_list.
type VolumeListResult struct {
	Volumes    []Volume `json:"volumes" desc:"The volumes, by name."`
	NextCursor string   `json:"next_cursor,omitempty" desc:"Pass as cursor for the next page. Absent on the last."`
}

// Volume is what every result says of a named volume.
type Volume struct {
	Name       string    `json:"name" desc:"Its name, for the volumes of vm_run and vm_create."`
	SizeMB     int       `json:"size_mb" desc:"Size of its sparse disk in MiB."`
	Bytes      int64     `json:"bytes" desc:"Host space that it takes, some of which snapshots and copies may share."`
	Created    time.Time `json:"created,omitzero" desc:"When it was made."`
	UsedBy     []string  `json:"used_by,omitempty" desc:"The VMs that have it, running or not."`
	AttachedTo string    `json:"attached_to,omitempty" desc:"The VM that holds it now, running or suspended."`
	Broken     string    `json:"broken,omitempty" desc:"Why it cannot be read."`
}
