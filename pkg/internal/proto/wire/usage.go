package wire

import "time"

// CallUsage asks for the figures that not every hypervisor can measure from outside.
const CallUsage Call[None, Usage] = "usage"

// Usage is what a guest has used since it booted.
type Usage struct {
	// CPUTime is how long its processors have been busy, all added up.
	CPUTime time.Duration
	// These are in bytes, over all its disks.
	DiskRead, DiskWritten uint64
}
