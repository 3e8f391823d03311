package supervisor

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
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
	err := s.transit(ctx, func(ctx context.Context) error {
		saver, err := ability[hypervisor.Saver](s, "save")
		if err != nil {
			return err
		}
		record := s.record()
		capture.Bundle = record.Bundle
		capture.Bundle.Config.Hardware, capture.Bundle.Files.Writable = record.Status.Hardware, false
		if err := store.Link(s.launch.Dir, dir, s.unchanging(capture.Bundle)); err != nil {
			return err
		}
		if preparer, ok := saver.(hypervisor.SavePreparer); ok && !s.paused() {
			preparer.PrepareSave(ctx)
		}
		capture.Bundle.Files.Unsynced = !s.syncGuest(ctx)
		if capture.Pause, err = s.saveWithDisk(ctx, saver, dir, &capture.Bundle); err != nil {
			return err
		}
		s.log.Info("captured", zap.Duration("pause", capture.Pause))
		s.shortenChain(ctx)
		return nil
	})
	if err != nil {
		return control.Capture{}, err // the change may still be writing to capture
	}
	return capture, nil
}

// unchanging returns the part of a running machine's bundle that can be shared
// by links. An overlay counts, as the capture is about to freeze it.
func (s *Supervisor) unchanging(bundle vm.Bundle) vm.Bundle {
	bundle.Files.NVRAM = ""
	if !s.host.Overlays {
		bundle.Files.Disk = ""
	}
	return bundle
}

// saveWithDisk pauses the machine for as long as it takes to put its memory, its disk and
// its NVRAM in dir.
func (s *Supervisor) saveWithDisk(ctx context.Context, saver hypervisor.Saver, dir string, bundle *vm.Bundle) (pause time.Duration, err error) {
	redirect := func() error { return nil }
	if s.host.Overlays {
		var undo func()
		if redirect, undo, err = s.prepareRedirect(ctx); err != nil {
			return 0, err
		}
		defer undo()
	}
	began := time.Now()
	resume, err := s.halt(ctx, saver)
	if err != nil {
		return 0, err
	}
	err = redirect()
	if err == nil {
		err = s.saveThenClone(ctx, saver, dir, bundle)
	}
	err = errors.Join(err, resume())
	pause = time.Since(began)
	s.refreshAfterSave(ctx)
	return pause, err
}

// saveThenClone clones a raw disk and the NVRAM last, since a save may still write to them.
func (s *Supervisor) saveThenClone(ctx context.Context, saver hypervisor.Saver, dir string, bundle *vm.Bundle) (err error) {
	bundle.Memory, err = s.saveMemory(ctx, saver, dir)
	if err != nil {
		return err
	}
	if !s.host.Overlays {
		if err := s.cloneInto(dir, &bundle.Files.Disk, disk.NewRawName()); err != nil {
			return err
		}
	}
	if bundle.Files.NVRAM == "" {
		return nil
	}
	return s.cloneInto(dir, &bundle.Files.NVRAM, vm.NewID()+".nvram")
}

// refreshAfterSave puts the guest's clock right. A failure says nothing about what was
// saved: the save may have broken the session, and the next one sets the guest up again.
func (s *Supervisor) refreshAfterSave(ctx context.Context) {
	if err := s.refresh(ctx); err != nil {
		s.log.Warn("the guest was not set up again after a save", zap.Error(err))
	}
}

// prepareRedirect does the slow part of freezing an overlay before the pause.
// The record may name the new layer early: while that is empty, reading it is
// reading the layer below. Unless redirect has succeeded, undo takes it back.
func (s *Supervisor) prepareRedirect(ctx context.Context) (redirect func() error, undo func(), err error) {
	top, next := s.record().Files.Disk, disk.NewOverlayName()
	setTop := func(name string) error { return s.update(func(r *store.Record) { r.Files.Disk = name }) }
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
			s.end(ending{crashed: true, reason: "a failed snapshot could not be undone: " + err.Error()})
		}
	}
	return redirect, undo, nil
}

// cloneInto copies one of the VM's files into dir under a new name.
func (s *Supervisor) cloneInto(dir string, name *string, newName string) error {
	source := s.path(*name)
	*name = newName
	if err := hostfs.Sync(source); err != nil {
		return err
	}
	return hostfs.Clone(source, filepath.Join(dir, newName))
}

// halt pauses the machine for a save, and returns what leaves it as it was found.
func (s *Supervisor) halt(ctx context.Context, pauser hypervisor.Pauser) (resume func() error, err error) {
	if s.paused() {
		return func() error { return nil }, s.checkMountsHeld()
	}
	if err = s.holdMounts(ctx); err == nil {
		err = s.stopProcessors(ctx, pauser)
	}
	if err != nil {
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

// Suspend saves the machine's memory beside its disk and ends it.
func (s *Supervisor) Suspend(ctx context.Context) error {
	err := s.suspend(ctx, "")
	if s.awaitSuspension() {
		return nil // perhaps by another caller
	}
	return err
}

// awaitSuspension reports whether the VM has been suspended, once its record says so.
func (s *Supervisor) awaitSuspension() bool {
	if e := s.ending(); e == nil || e.memory == nil {
		return false
	}
	<-s.done
	return true
}

func (s *Supervisor) suspend(ctx context.Context, reason string) error {
	return s.transit(ctx, func(ctx context.Context) error {
		saver, err := ability[hypervisor.Saver](s, "suspend")
		if err != nil {
			return err
		}
		if record := s.record(); record.Role != store.Kept {
			return errdefs.New(api.CodeWrongState, "%s ends with its command, so it cannot be suspended", record.Name).
				WithHint("Keep a copy with `mirage clone %s NAME` (vm_clone).", record.Name)
		}
		synced := s.syncGuest(ctx)
		resume, err := s.halt(ctx, saver)
		if err != nil {
			return err
		}
		memory, err := s.saveMemory(ctx, saver, s.launch.Dir)
		if err == nil {
			err = s.syncFiles(memory.State, memory.RAM, s.record().Files.Disk)
		}
		if err != nil {
			s.tidy()
			err = errors.Join(err, resume())
			s.refreshAfterSave(ctx)
			return err
		}
		s.end(ending{memory: memory, unsynced: !synced, reason: reason})
		return nil
	})
}

func (s *Supervisor) syncFiles(names ...string) (err error) {
	for _, name := range names {
		if name != "" {
			err = errors.Join(err, hostfs.Sync(s.path(name)))
		}
	}
	return err
}
