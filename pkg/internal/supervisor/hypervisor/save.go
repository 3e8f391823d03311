package hypervisor

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/state/ram"
)

// Saver is a Machine whose memory can be saved for Spec.Restore.
type Saver interface {
	Pauser
	// Save writes the memory of a paused machine, which it need not sync, and leaves it paused.
	Save(ctx context.Context, to SaveTarget) error
}

// PageSaver is a Saver that keeps the guest's RAM apart from the state of its devices. So a
// save stores only the pages that have changed, and forks share the rest.
type PageSaver interface {
	Saver
	// CopyAhead does what it can of the next Save while the guest still runs, which shortens the pause.
	CopyAhead(ctx context.Context, to SaveTarget) error
}

// SaveTarget is where a save goes.
type SaveTarget struct {
	// State is the path of a new file. It gets all that RAM does not.
	State string
	// RAM is set for a PageSaver. The caller finishes it.
	RAM *ram.Writer
	// NoDirectRead forbids reading the RAM out of another process.
	NoDirectRead bool
	// OnSlowRoute, if set, is told why a PageSaver has to go through all of the RAM.
	OnSlowRoute func(reason error)
}

// SavedMemory is what a restore continues from. Restoring never changes its files.
type SavedMemory struct {
	// State is the file that SaveTarget named.
	State string
	// RAM is a flat image of the guest's RAM, if a PageSaver saved it.
	RAM string
	// Patches, if set, passes apply each page that is to replace the one in RAM. If it fails
	// by itself, Start returns that error.
	Patches func(apply func(offset int64, page []byte) error) error

	// Fingerprint is that of the machine that was saved. Empty means the probe's.
	Fingerprint string
	// Disposable says that a boot would do as well, only more slowly, as with a template.
	// A driver refuses such a memory if its transport is not the one that a boot would get.
	Disposable bool
}
