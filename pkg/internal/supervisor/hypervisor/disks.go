package hypervisor

import "context"

// Redirector is a Machine that can freeze a disk without copying it. index is the disk's place
// in Spec.Disks.
type Redirector interface {
	// Redirect flushes the disk of a paused machine and sends all later writes
	// to overlay, an empty qcow2 layer on top of it. Call it before Save.
	Redirect(ctx context.Context, index int, overlay string) error
	// Rebase makes the top layer of a disk rest on base, and lets go of the layers that it rested
	// on. base is a frozen overlay in the same folder that reads just as those do. The guest may
	// be running, and the disk must not be Scratch.
	//
	// It changes the header of the top layer, which it need not sync, and no other file. After
	// an error that header names either base or the old layer.
	Rebase(ctx context.Context, index int, base string) error
}
