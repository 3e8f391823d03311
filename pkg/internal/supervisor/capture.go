package supervisor

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Capture fills dir with the machine's disks and memory from one pause, and lets
// the machine carry on.
func (s *Supervisor) Capture(ctx context.Context, dir string) (control.Capture, error) {
	var capture control.Capture
	err := s.runTransition(ctx, func(ctx context.Context) (err error) {
		capture, err = s.capture(ctx, dir)
		return err
	})
	if err != nil {
		// The transition may still be running, so capture is not safe to read.
		return control.Capture{}, err
	}
	return capture, nil
}

func (s *Supervisor) capture(ctx context.Context, dir string) (control.Capture, error) {
	saver, err := machineAs[hypervisor.Saver](s, "save")
	if err != nil {
		return control.Capture{}, err
	}
	// A front may have given the workspace a new merge base.
	if err := s.reload(); err != nil {
		return control.Capture{}, err
	}
	// A capture that fails can have added a layer too.
	defer s.shortenChains(ctx)
	for _, running := range s.layeredDisks() {
		if err := running.checkCanFreeze(); err != nil {
			return control.Capture{}, err
		}
	}
	record := s.record()
	bundle := record.Bundle
	bundle.Config.Hardware = record.Status.Hardware
	bundle.Files.Writable = false
	if err := store.Link(s.launch.Dir, dir, withoutDisks(bundle)); err != nil {
		return control.Capture{}, err
	}
	save, err := s.beginSave(ctx, saver, dir, !s.paused())
	if err != nil {
		return control.Capture{}, err
	}
	defer save.close()
	bundle.Files.Unsynced = !s.syncGuest(ctx)
	pause, err := s.saveWithDisk(ctx, save, dir, &bundle)
	if err != nil {
		return control.Capture{}, err
	}
	bundle.Memory, err = save.finish(ctx)
	if err != nil {
		return control.Capture{}, err
	}
	s.log.Info("captured", zap.Duration("pause", pause))
	return control.Capture{Bundle: bundle, Pause: pause}, nil
}

// withoutDisks returns the part of a running machine's bundle that the guest does not write.
func withoutDisks(bundle vm.Bundle) vm.Bundle {
	bundle.Files.NVRAM = ""
	bundle.Files.Disk = ""
	bundle.VolumeDisks = nil
	return bundle
}

// nameDisk says in a bundle which of its files is the top of a disk.
func nameDisk(bundle *vm.Bundle, of layeredDisk, top string) {
	if of.volumeID == "" {
		bundle.Files.Disk = top
	} else {
		bundle.SetDiskOfVolume(of.volumeID, top)
	}
}

// saveWithDisk pauses the machine for as long as it takes to put its memory, its disks and
// its NVRAM in dir.
func (s *Supervisor) saveWithDisk(
	ctx context.Context, save *memorySave, dir string, bundle *vm.Bundle,
) (pause time.Duration, err error) {
	var redirects []func() error
	if s.driverInfo.Overlays {
		for _, running := range s.layeredDisks() {
			// An overlay can be shared by links, as the pause is about to freeze it.
			if err := store.LinkDisk(running.dir, dir, running.top); err != nil {
				return 0, err
			}
			nameDisk(bundle, running, running.top)
			redirect, undo, err := s.prepareRedirect(ctx, running)
			if err != nil {
				return 0, err
			}
			defer undo()
			redirects = append(redirects, redirect)
		}
	}
	began := time.Now()
	resume, err := s.halt(ctx, save.saver)
	if err != nil {
		return 0, err
	}
	for _, redirect := range redirects {
		if err := redirect(); err != nil {
			return 0, errors.Join(err, s.resumeAfterSave(ctx, resume))
		}
	}
	saveErr := s.saveThenClone(ctx, save, dir, bundle)
	resumeErr := resume() // also after a failed save
	pause = time.Since(began)
	s.refreshAfterSave(ctx)
	return pause, errors.Join(saveErr, resumeErr)
}

// saveThenClone saves the memory, and then clones raw disks and the NVRAM. The clones
// come last because the save may still write to both.
func (s *Supervisor) saveThenClone(ctx context.Context, save *memorySave, dir string, bundle *vm.Bundle) error {
	if err := save.write(ctx); err != nil {
		return err
	}
	if !s.driverInfo.Overlays {
		for _, running := range s.layeredDisks() {
			name := disk.NewRawName()
			if err := cloneInto(dir, running.path(), name); err != nil {
				return err
			}
			nameDisk(bundle, running, name)
		}
	}
	if bundle.Files.NVRAM == "" {
		return nil
	}
	source := s.path(bundle.Files.NVRAM)
	bundle.Files.NVRAM = vm.NewID() + ".nvram"
	return cloneInto(dir, source, bundle.Files.NVRAM)
}

// resumeAfterSave undoes halt after a save that has failed.
func (s *Supervisor) resumeAfterSave(ctx context.Context, resume func() error) error {
	err := resume()
	s.refreshAfterSave(ctx)
	return err
}

// refreshAfterSave puts the guest's clock right. A failure says nothing about what was
// saved: the save may have broken the session, and the next one sets the guest up again.
func (s *Supervisor) refreshAfterSave(ctx context.Context) {
	if err := s.refresh(ctx); err != nil {
		s.log.Warn("the guest was not set up again after a save", zap.Error(err))
	}
}

// cloneInto copies the file at source into dir as name.
func cloneInto(dir, source, name string) error {
	if err := hostfs.Sync(source); err != nil {
		return err
	}
	return hostfs.Clone(source, filepath.Join(dir, name))
}

// halt pauses the machine for a save. resume lets it run again, unless it was already paused.
func (s *Supervisor) halt(
	ctx context.Context, pauser hypervisor.Pauser,
) (resume func() error, err error) {
	if s.paused() {
		return func() error { return nil }, s.checkMountsHeld()
	}
	if err := s.holdMounts(ctx); err != nil {
		s.releaseMounts()
		return nil, err
	}
	if err := s.stopProcessors(ctx, pauser); err != nil {
		s.releaseMounts()
		return nil, err
	}
	return func() error { return s.resumeWithMounts(ctx, pauser) }, nil
}

// syncGuest has the guest flush its caches, so that the disk alone can serve a
// cold boot, and reports whether it did. A failure is no reason to refuse a save.
func (s *Supervisor) syncGuest(ctx context.Context) bool {
	if s.paused() {
		return !s.record().Files.Unsynced
	}
	guest := s.agent.client()
	if guest == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	ctx, stopWatching := s.agentHealth.Watch(ctx)
	defer stopWatching()
	err := guest.Sync(ctx)
	if err != nil {
		s.log.Warn("the guest did not sync", zap.Error(err))
	}
	return err == nil
}
