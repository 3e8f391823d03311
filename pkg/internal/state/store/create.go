package store

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Create commits a stage, which holds the files of record's bundle, as a new
// VM, and returns it with its claim. It fills in the id, the times and the
// status; a scratch VM gets its name too.
func (h Home) Create(ctx context.Context, stage *Stage, record Record) (*VM, *os.File, error) {
	record.Format, record.ID, record.Created = format, vm.NewID(), time.Now().UTC()
	record.Name = cmp.Or(record.Name, "run-"+record.ID[:8])
	record.Status = AtRest(record.Bundle)
	record.awaitStart()
	record.Logs = h.relative(filepath.Join(h.LogDir, record.Name+"."+record.ID))

	claim, err := hostfs.TryLock(stage.Path(claimFile))
	if err != nil {
		return nil, nil, err
	}
	v := &VM{Record: record, home: h}
	if err := v.commit(ctx, stage); err != nil {
		return nil, nil, errors.Join(err, claim.Close())
	}
	v.markLogs()
	return v, claim, nil
}

func (v *VM) commit(ctx context.Context, stage *Stage) error {
	if v.Role != Kept {
		v.Dir = v.home.path("scratch", v.ID)
		if err := v.write(stage.Dir); err != nil {
			return err
		}
		defer stage.lock.Close()
		return os.Rename(stage.Dir, v.Dir)
	}
	v.Dir = v.home.path("vms", v.ID)
	if err := stage.sync(); err != nil {
		return err
	}
	return v.home.underName(ctx, v.Name, v.ID, func() error {
		if err := v.write(stage.Dir); err != nil {
			return err
		}
		return stage.moveTo(v.Dir)
	})
}
