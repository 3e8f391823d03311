package vm

import "time"

// Usage is what a running machine has used. A figure that is not known is nil.
type Usage struct {
	// CPUTime is how long processors have worked for it, all added up.
	CPUTime *time.Duration `json:"cpu_time,omitempty"`
	// HostMemory is how many bytes of the host's memory it takes, with those that it shares.
	HostMemory *uint64   `json:"host_memory,omitempty"`
	Disk       *Transfer `json:"disk,omitempty"`
	Network    *Transfer `json:"network,omitempty"`
}

// Transfer counts the bytes that have gone into a guest, and out of it.
type Transfer struct {
	In  uint64 `json:"in"`
	Out uint64 `json:"out"`
}
