package api

// VolumeCreate makes an empty named volume.
const VolumeCreate Operation[VolumeCreateArgs, Volume] = "volume_create"

// VolumeCreateArgs are the arguments of volume_create.
type VolumeCreateArgs struct {
	Volume string `json:"volume" desc:"A name for the new volume." pattern:"name"`
	SizeMB int    `json:"size_mb,omitempty" desc:"Size of its sparse disk in MiB. Default 16384." min:"256" max:"8388608"`
}
