package machine

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Create makes a VM for each name from one moment of the source, or none at all.
// They are suspended if the source has a memory that suits them, and stopped
// otherwise.
func (h *Host) Create(ctx context.Context, b Blueprint, lifetime store.Lifetime, names ...string) (made []*store.VM, notices []string, err error) {
	for _, name := range names {
		if err := h.Home.CheckFree(name); err != nil {
			return nil, nil, err
		}
	}
	o, err := h.open(ctx, b.Source)
	if err != nil {
		return nil, nil, err
	}
	defer o.close()
	record, err := h.recordFor(b, o)
	if err != nil {
		return nil, nil, err
	}
	o, notices, err = h.tryAdoptImage(ctx, o, &record)
	if err != nil {
		return nil, nil, err
	}
	record.Lifetime = lifetime
	if o.bundle.Memory != nil && !o.forkable(record.Config) {
		notices = append(notices, otherHardware)
	}
	if o.stage != nil && o.bundle.Files.Unsynced {
		notices = append(notices, vm.UnsyncedSaveNotice)
	}
	if !record.Config.BootsWithAgent() {
		notices = append(notices, "Without an agent, the copy keeps any SSH host keys of its source.")
	}
	if beside := len(names) > 1 || b.Source.VM != nil && b.Source.VM.Status.State.Live(); beside && record.Config.OS == api.MacOS && o.forkable(record.Config) {
		o, notices = o.cold(), append(notices, "Two macOS guests cannot run from one memory, so this boots from its disk.")
	}
	for _, record.Name = range names {
		v, claim, err := h.instantiate(ctx, o, record)
		if err != nil {
			for _, v := range made {
				err = errors.Join(err, h.Remove(context.WithoutCancel(ctx), v, RemoveOptions{Purge: true}))
			}
			return nil, nil, err
		}
		_ = claim.Close()
		made = append(made, v)
	}
	return made, notices, nil
}

const otherHardware = "The source's memory fits only the same CPUs, memory, disk size and devices, so this boots from its disk."

func (h *Host) recordFor(b Blueprint, o origin) (record store.Record, err error) {
	record = store.Record{Source: b.Source.Name, Owner: b.Owner, Cloned: true}
	if record.Config, err = h.Complete(b, o.bundle.Config); err != nil {
		return record, err
	}
	if err := h.CheckMounts(record.Config); err != nil {
		return record, err
	}
	return record, h.checkForeseen(b, record.Config)
}
