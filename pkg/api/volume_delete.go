package api

// VolumeDelete moves a named volume to the trash, or deletes it for good.
const VolumeDelete Operation[VolumeDeleteArgs, VolumeDeleteResult] = "volume_delete"

// VolumeDeleteArgs are the arguments of volume_delete.
type VolumeDeleteArgs struct {
	Volume string `json:"volume" desc:"The volume to delete, from volume_list." pattern:"name"`
	DryRun bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	PurgeArg
}

// VolumeDeleteResult is the result of volume_delete.
type VolumeDeleteResult struct {
	Volume
	TrashID string `json:"trash_id,omitempty" desc:"Id with which vm_recover brings it back."`
	DryRun  bool   `json:"dry_run" desc:"Whether nothing was changed."`
}
