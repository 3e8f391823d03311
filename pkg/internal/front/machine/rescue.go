package machine

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Rescue puts a copy of a run's VM in the trash, under the same name, because it has
// results that exist nowhere else. Nothing may run in it afterwards.
func (h *Host) Rescue(ctx context.Context, scratch *Scratch, withMemory bool) (err error) {
	var o origin
	if withMemory {
		o, err = h.open(ctx, Source{VM: scratch.VM})
	}
	// The host's disk may be full, and the guest's disk alone needs no room.
	if !withMemory || err != nil {
		if o, err = h.openDiskOf(ctx, scratch); err != nil {
			return err
		}
	}
	defer o.close()
	record := store.Record{Name: scratch.VM.Name, Source: scratch.VM.Source, Owner: scratch.VM.Owner}
	record.Config, record.Cloned = o.bundle.Config, true
	v, claim, err := h.instantiate(ctx, o, record)
	if err != nil {
		return err
	}
	defer claim.Close()
	return v.Trash(ctx)
}

// openDiskOf takes the disk of a scratch VM as it is, and halts the VM for good.
func (h *Host) openDiskOf(ctx context.Context, scratch *Scratch) (origin, error) {
	v := scratch.VM
	if err := errors.Join(scratch.Supervisor.Pause(ctx), v.Reload()); err != nil {
		return origin{}, err
	}
	bundle := v.Bundle
	bundle.Files.Writable = false
	return origin{dir: v.Dir, bundle: bundle}, nil
}
