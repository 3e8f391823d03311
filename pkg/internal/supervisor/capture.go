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

// Capture fills dir with the machine's disk and memory from one pause, and lets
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
	record := s.record()
	bundle := record.Bundle
	bundle.Config.Hardware = record.Status.Hardware
	bundle.Files.Writable = false
	if err := store.Link(s.launch.Dir, dir, s.linkablePart(bundle)); err != nil {
		return control.Capture{}, err
	}
	if preparer, ok := saver.(hypervisor.SavePreparer); ok && !s.paused() {
		preparer.PrepareSave(ctx)
	}
	bundle.Files.Unsynced = !s.syncGuest(ctx)
	pause, err := s.saveWithDisk(ctx, saver, dir, &bundle)
	if err != nil {
		return control.Capture{}, err
	}
	s.log.Info("captured", zap.Duration("pause", pause))
	s.shortenChain(ctx)
	return control.Capture{Bundle: bundle, Pause: pause}, nil
}

// linkablePart returns the part of a running machine's bundle that can be shared
// by links. An overlay counts, as the capture is about to freeze it.
func (s *Supervisor) linkablePart(bundle vm.Bundle) vm.Bundle {
	bundle.Files.NVRAM = ""
	if !s.driverInfo.Overlays {
		bundle.Files.Disk = ""
	}
	return bundle
}

// saveWithDisk pauses the machine for as long as it takes to put its memory, its disk and
// its NVRAM in dir.
func (s *Supervisor) saveWithDisk(
	ctx context.Context, saver hypervisor.Saver, dir string, bundle *vm.Bundle,
) (pause time.Duration, err error) {
	redirect := func() error { return nil }
	if s.driverInfo.Overlays {
		var undo func()
		redirect, undo, err = s.prepareRedirect(ctx)
		if err != nil {
			return 0, err
		}
		defer undo()
	}
	began := time.Now()
	resume, err := s.halt(ctx, saver)
	if err != nil {
		return 0, err
	}
	if err := redirect(); err != nil {
		return 0, errors.Join(err, s.resumeAfterSave(ctx, resume))
	}
	saveErr := s.saveThenClone(ctx, saver, dir, bundle)
	resumeErr := resume() // also after a failed save
	pause = time.Since(began)
	s.refreshAfterSave(ctx)
	return pause, errors.Join(saveErr, resumeErr)
}

// saveThenClone saves the memory, and then clones a raw disk and the NVRAM. The clones
// come last because the save may still write to both.
func (s *Supervisor) saveThenClone(
	ctx context.Context, saver hypervisor.Saver, dir string, bundle *vm.Bundle,
) (err error) {
	bundle.Memory, err = s.saveMemory(ctx, saver, dir)
	if err != nil {
		return err
	}
	if !s.driverInfo.Overlays {
		if err := s.cloneInto(dir, &bundle.Files.Disk, disk.NewRawName()); err != nil {
			return err
		}
	}
	if bundle.Files.NVRAM == "" {
		return nil
	}
	return s.cloneInto(dir, &bundle.Files.NVRAM, vm.NewID()+".nvram")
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

// prepareRedirect makes a new, empty overlay on top of the running disk. That is the slow
// part of freezing the disk, so it is done before the pause. During the pause, redirect
// sends the guest's writes to the new overlay. undo puts the old one back in the record,
// unless redirect has succeeded.
//
// The record can name the new overlay this early, because an empty overlay reads the same
// as the layer below it.
func (s *Supervisor) prepareRedirect(
	ctx context.Context,
) (redirect func() error, undo func(), err error) {
	top := s.record().Files.Disk
	next := disk.NewOverlayName()
	setTop := func(name string) error {
		return s.update(func(r *store.Record) { r.Files.Disk = name })
	}
	size, err := disk.Size(s.path(top))
	if err != nil {
		return nil, nil, err
	}
	if err := disk.NewOverlay(s.path(next), top, size); err != nil {
		return nil, nil, err
	}
	if err := hostfs.Sync(s.path(next)); err != nil {
		return nil, nil, err
	}
	if err := setTop(next); err != nil {
		return nil, nil, err
	}
	redirected := false
	redirect = func() error {
		err := s.machine.(hypervisor.Redirector).Redirect(ctx, s.path(next))
		redirected = err == nil
		return err
	}
	undo = func() {
		if redirected {
			return
		}
		if err := setTop(top); err != nil {
			// A later capture would freeze a layer that is still being written.
			reason := "a failed snapshot could not be undone: " + err.Error()
			s.end(ending{crashed: true, reason: reason})
		}
	}
	return redirect, undo, nil
}

// cloneInto copies the VM's file *name into dir as newName, and sets *name to that.
func (s *Supervisor) cloneInto(dir string, name *string, newName string) error {
	source := s.path(*name)
	*name = newName
	if err := hostfs.Sync(source); err != nil {
		return err
	}
	return hostfs.Clone(source, filepath.Join(dir, newName))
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

// shortenChain merges the overlays of a kept VM's disk once there are too many.
func (s *Supervisor) shortenChain(ctx context.Context) {
	chain, err := disk.Chain(s.launch.Dir, s.record().Files.Disk)
	if err != nil || len(chain) <= disk.LongChain || s.record().Role != store.Kept {
		return
	}
	if err := s.machine.(hypervisor.Redirector).Shorten(ctx); err != nil {
		s.log.Warn("the disk keeps its long chain", zap.Error(err))
	}
	s.tidy()
}
