package supervisor

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// FreezeAttached keeps a helper's first attached disk as it is now, and returns the name of the
// frozen disk in that disk's folder. The front has had the guest write out its file system.
func (s *Supervisor) FreezeAttached(ctx context.Context) (string, error) {
	var frozen string
	err := s.runTransition(ctx, func(ctx context.Context) (err error) {
		frozen, err = s.freezeAttached(ctx)
		return err
	})
	if err != nil {
		// The transition may still be running, so frozen is not safe to read.
		return "", err
	}
	return frozen, nil
}

func (s *Supervisor) freezeAttached(ctx context.Context) (string, error) {
	record := s.record()
	if len(record.Attached) == 0 {
		return "", errdefs.New(api.CodeWrongState, "%s has no attached disk", record.Name)
	}
	attached := s.firstAttached(record)
	if !s.driverInfo.Overlays {
		name := disk.NewRawName()
		return name, cloneInto(attached.dir, attached.path(), name)
	}

	pauser, err := machineAs[hypervisor.Pauser](s, "pause")
	if err != nil {
		return "", err
	}
	redirect, undo, err := s.prepareRedirect(ctx, attached)
	if err != nil {
		return "", err
	}
	defer undo()
	if err := s.stopProcessors(ctx, pauser); err != nil {
		return "", err
	}
	redirectErr := redirect()
	resumeErr := s.startProcessors(ctx, pauser) // also after a failure
	return attached.top, errors.Join(redirectErr, resumeErr)
}

func (s *Supervisor) firstAttached(record store.Record) layeredDisk {
	dir, top := filepath.Split(record.Attached[0])
	return layeredDisk{
		index: len(s.systemDisks(record)) - len(record.Attached),
		dir:   dir,
		top:   top,
		setTop: func(name string) error {
			paths := slices.Clone(record.Attached)
			paths[0] = filepath.Join(dir, name)
			return s.update(func(r *store.Record) { r.Attached = paths })
		},
	}
}
