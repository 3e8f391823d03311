package hypervisor

import "context"

// Redirector is a Machine that can freeze a disk without copying it. index is the disk's place
// in Spec.Disks.
type Redirector interface {
	// Redirect flushes the disk of a paused machine and sends all later writes
	// to overlay, an empty qcow2 layer on top of it. Call it before Save.
	Redirect(ctx context.Context, index int, overlay string) error
	// Shorten merges every layer above the lowest into the top one, while the
	// guest runs.
	Shorten(ctx context.Context, index int) error
}
