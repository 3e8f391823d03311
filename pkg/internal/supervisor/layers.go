package supervisor

import (
	"context"
	"path/filepath"

	"go.uber.org/zap"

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
	// setTop commits another top.
	setTop func(name string) error
}

func (d layeredDisk) path() string { return filepath.Join(d.dir, d.top) }

// layeredDisks returns the root and the volumes, as they are now.
func (s *Supervisor) layeredDisks() []layeredDisk {
	root := layeredDisk{dir: s.launch.Dir, top: s.record().Files.Disk}
	root.setTop = func(name string) error {
		return s.update(func(r *store.Record) { r.Files.Disk = name })
	}
	return append([]layeredDisk{root}, s.volumeDisks()...)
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
	if err := hostfs.Sync(nextPath); err != nil {
		return nil, nil, err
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

// shortenChains merges the overlays of each disk of a kept VM that has too many.
func (s *Supervisor) shortenChains(ctx context.Context) {
	if s.record().Role != store.Kept {
		return
	}
	for _, running := range s.layeredDisks() {
		chain, err := disk.Chain(running.dir, running.top)
		if err != nil || len(chain) <= disk.LongChain {
			continue
		}
		if err := s.machine.(hypervisor.Redirector).Shorten(ctx, running.index); err != nil {
			s.log.Warn("the disk keeps its long chain", zap.Error(err))
		}
		s.tidy()
		s.tidyVolumes()
	}
}
