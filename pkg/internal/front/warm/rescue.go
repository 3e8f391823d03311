package warm

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Rescue puts a copy of a run's VM in the trash, under the same name, because it has
// results that exist nowhere else. Nothing may run in it afterwards.
func (s *Service) Rescue(ctx context.Context, scratch *Scratch, withMemory bool) error {
	base, err := s.openForRescue(ctx, scratch, withMemory)
	if err != nil {
		return err
	}
	defer base.Close()
	run := scratch.VM
	record := store.Record{Name: run.Name, Source: run.Source, Owner: run.Owner, Cloned: true}
	record.Config = base.Bundle.Config
	// A memory fits only the volumes as they were, so the VM keeps copies of those.
	if base.Bundle.Memory != nil {
		record.Config.Volumes = vm.CopiesOf(record.Config.Volumes)
	}
	v, claim, err := s.VMs.Instantiate(ctx, base, record)
	if err != nil {
		return err
	}
	defer claim.Close()
	return v.Trash(ctx)
}

// openForRescue falls back to the disk alone, which needs no room on a host that may be full.
func (s *Service) openForRescue(ctx context.Context, scratch *Scratch, withMemory bool) (machine.Base, error) {
	v := scratch.VM
	if withMemory {
		if base, err := s.VMs.OpenCopy(ctx, v); err == nil {
			return base, nil
		}
	}
	// The disk is taken as it is, so the VM is halted for good.
	if err := scratch.Supervisor.Pause(ctx); err != nil {
		return machine.Base{}, err
	}
	if err := v.Reload(); err != nil {
		return machine.Base{}, err
	}
	bundle := v.Bundle
	bundle.Files.Writable = false
	return machine.Base{Dir: v.Dir, Bundle: bundle}, nil
}
