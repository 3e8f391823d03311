package api

// HostUsage shows the host space that each kind of thing takes.
const HostUsage Operation[struct{}, DiskUsageResult] = "host_usage"

// DiskUsageResult is the result of host_usage.
type DiskUsageResult struct {
	Usage      []SpaceUsage `json:"usage" desc:"One row for each kind of thing."`
	TotalBytes int64        `json:"total_bytes" desc:"The sum of the rows."`
	FreeBytes  int64        `json:"free_bytes" desc:"Space left on the file system."`
}

// SpaceUsage is the space that one kind of thing takes.
type SpaceUsage struct {
	Kind  string `json:"kind" desc:"images, kernels, vms, volumes, snapshots, templates, trash, memory-cache, build-cache, cache, logs or other."`
	Count int    `json:"count,omitempty" desc:"How many there are, where they can be counted."`
	Bytes int64  `json:"bytes" desc:"Space that they take beyond the rows before."`
}
