package store

import (
	"cmp"
	"context"
	"errors"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// runPrefix and the start of its id name a VM that was given no name.
const runPrefix = "run-"

// Create commits a stage, which holds the files of record's bundle, as a new
// VM, and returns it with its claim. It fills in the id, the times and the
// status; a scratch VM gets its name too. It makes the volumes that do not exist yet.
func (h Home) Create(ctx context.Context, stage *Stage, record Record) (*VM, *os.File, error) {
	record.Format = format
	record.ID = vm.NewID()
	record.Created = time.Now().UTC()
	record.Name = cmp.Or(record.Name, runPrefix+record.ID[:MinIDPrefix])
	record.Status = StatusAtRest(record.Bundle)
	record.beginWaitForStart()
	record.Logs = h.relative(h.defaultLogDir(record))

	volumes, err := h.MakeVolumes(ctx, record.Config.Volumes, record.Owner)
	if err != nil {
		return nil, nil, err
	}
	record.Config.Volumes = volumes
	if err := h.NoteMaker(stage.Dir); err != nil {
		return nil, nil, err
	}
	claim, err := hostfs.TryLock(stage.Path(claimFile))
	if err != nil {
		return nil, nil, err
	}
	v := &VM{Record: record, home: h}
	if v.Role == Kept {
		err = v.commitKept(ctx, stage)
	} else {
		err = v.commitScratch(stage)
	}
	if err != nil {
		return nil, nil, errors.Join(err, claim.Close())
	}
	v.markLogs()
	return v, claim, nil
}

func (v *VM) commitKept(ctx context.Context, stage *Stage) error {
	v.Dir = v.home.path(keptDir, v.ID)
	if err := stage.sync(); err != nil {
		return err
	}
	return v.home.commitWithName(ctx, v.Name, v.ID, func() error {
		if err := v.write(stage.Dir); err != nil {
			return err
		}
		return stage.moveTo(v.Dir)
	})
}

// commitScratch syncs nothing, since such a VM need not survive a power cut.
func (v *VM) commitScratch(stage *Stage) error {
	v.Dir = v.home.path(scratchDir, v.ID)
	if err := v.write(stage.Dir); err != nil {
		return err
	}
	defer stage.lock.Close()
	return os.Rename(stage.Dir, v.Dir)
}
