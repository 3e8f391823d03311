package supervisor

import (
	"context"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// layeredDisk is a disk of the running machine that a capture freezes: the root, or a volume.
type layeredDisk struct {
	// index is its place in hypervisor.Spec.Disks.
	index int
	// volumeID is empty for the root.
	volumeID string
	// dir has its layers, and top is the one that the guest writes.
	dir, top string
	// durable says that the disk outlives the machine.
	durable bool
	// setTop commits another top.
	setTop func(name string) error
}

func (d layeredDisk) path() string { return filepath.Join(d.dir, d.top) }

// frozenLayers returns the overlays below the top one, top first, and the raw layer below those.
func (d layeredDisk) frozenLayers() ([]string, error) {
	chain, err := disk.Chain(d.dir, d.top)
	if err != nil {
		return nil, err
	}
	return chain[1:], nil
}

// layeredDisks returns the root and the volumes, as they are now.
func (s *Supervisor) layeredDisks() []layeredDisk {
	record := s.record()
	root := layeredDisk{dir: s.launch.Dir, top: record.Files.Disk, durable: record.Role == store.Kept}
	root.setTop = func(name string) error {
		return s.update(func(r *store.Record) { r.Files.Disk = name })
	}
	return append([]layeredDisk{root}, s.volumeDisks()...)
}

// mostFrozenLayers is reached only while merges keep failing, as they do on a host that is nearly
// full. A chain that grew on would become too long to read.
const mostFrozenLayers = 256

// checkCanFreeze refuses a capture that would make the disk's chain longer than that.
func (d layeredDisk) checkCanFreeze() error {
	frozen, err := d.frozenLayers()
	if err != nil || len(frozen) < mostFrozenLayers {
		return err
	}
	return errdefs.New(api.CodeLimitExceeded, "the VM's disk has %d layers, which could not be merged", len(frozen)).
		WithHint("Free some space on the host, and try again. `mirage df` (host_usage) shows what takes it.")
}

// prepareRedirect makes a new, empty overlay on top of a running disk. That is the slow
// part of freezing the disk, so it is done before the pause. During the pause, redirect
// sends the guest's writes to the new overlay. undo puts the old one back in the record,
// unless redirect has succeeded.
//
// The record can name the new overlay this early, because an empty overlay reads the same
// as the layer below it.
func (s *Supervisor) prepareRedirect(
	ctx context.Context, running layeredDisk,
) (redirect func() error, undo func(), err error) {
	next := disk.NewOverlayName()
	nextPath := filepath.Join(running.dir, next)
	size, err := disk.Size(running.path())
	if err != nil {
		return nil, nil, err
	}
	if err := disk.NewOverlay(nextPath, running.top, size); err != nil {
		return nil, nil, err
	}
	if running.durable {
		// The pause flushes the old top layer too, but then finds little left to write.
		if err := hostfs.SyncAll(running.dir, []string{next, running.top}); err != nil {
			return nil, nil, err
		}
	}
	if err := running.setTop(next); err != nil {
		return nil, nil, err
	}
	redirected := false
	redirect = func() error {
		err := s.machine.(hypervisor.Redirector).Redirect(ctx, running.index, nextPath)
		redirected = err == nil
		return err
	}
	undo = func() {
		if redirected {
			return
		}
		if err := running.setTop(running.top); err != nil {
			// A later capture would freeze a layer that is still being written.
			reason := "a failed snapshot could not be undone: " + err.Error()
			s.end(ending{crashed: true, reason: reason})
		}
	}
	return redirect, undo, nil
}
