package supervisor

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Suspend saves the machine's memory beside its disk and ends it.
func (s *Supervisor) Suspend(ctx context.Context) error {
	err := s.suspend(ctx, "")
	if s.awaitSuspension() {
		return nil // The VM is suspended, even if it was another caller's request that did it.
	}
	return err
}

// awaitSuspension reports whether the VM is ending in a suspension. If so, it first waits
// until the record says that.
func (s *Supervisor) awaitSuspension() bool {
	if e := s.ending(); e == nil || e.memory == nil {
		return false
	}
	<-s.done
	return true
}

func (s *Supervisor) suspend(ctx context.Context, reason string) error {
	return s.runTransition(ctx, func(ctx context.Context) error {
		saver, err := machineAs[hypervisor.Saver](s, "suspend")
		if err != nil {
			return err
		}
		if record := s.record(); record.Role != store.Kept {
			return errdefs.New(api.CodeWrongState,
				"%s ends with its command, so it cannot be suspended", record.Name).
				WithHint("Keep a copy with `mirage clone %s NAME` (vm_clone).", record.Name)
		}
		synced := s.syncGuest(ctx)
		resume, err := s.halt(ctx, saver)
		if err != nil {
			return err
		}
		memory, err := s.saveDurably(ctx, saver)
		if err != nil {
			s.tidy()
			s.liveMemory().ReleaseBaseline()
			return errors.Join(err, s.resumeAfterSave(ctx, resume))
		}
		s.end(ending{memory: memory, unsynced: !synced, reason: reason})
		return nil
	})
}

// saveDurably saves the memory in the VM's own folder, and flushes it and the disks to the
// host's storage.
func (s *Supervisor) saveDurably(ctx context.Context, saver hypervisor.Saver) (*vm.Memory, error) {
	const copyAhead = false // the guest will not run again, so its pause does not matter
	save, err := s.beginSave(ctx, saver, s.launch.Dir, copyAhead)
	if err != nil {
		return nil, err
	}
	defer save.close()
	if err := save.write(ctx); err != nil {
		return nil, err
	}
	memory, err := save.finish(ctx)
	if err != nil {
		return nil, err
	}
	err = hostfs.SyncAll(s.launch.Dir, memory.Files())
	for _, running := range s.layeredDisks() {
		err = errors.Join(err, hostfs.Sync(running.path()))
	}
	return memory, err
}
