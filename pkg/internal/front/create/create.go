// Package create makes the VMs that are kept: from an image, a VM or a snapshot, from a
// disk, an installer or a macOS restore image, and from an exported file.
package create

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/prep"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service makes VMs in one home.
type Service struct {
	Home       store.Home
	Downloads  download.Client
	Spawner    *spawn.Service
	VMs        *machine.Service
	Blueprints *blueprint.Service
	Prep       *prep.Service
	Warm       *warm.Service
}

// Made is the result of FromSource.
type Made struct {
	VMs     []*store.VM
	Notices []string
	// Pause is how long the source stood still, if it is a VM that runs.
	Pause time.Duration
}

// FromSource makes a VM for each name from one moment of the source, or none at all.
// They are suspended if the source has a memory that suits them, and stopped
// otherwise.
func (s *Service) FromSource(
	ctx context.Context, b blueprint.Blueprint, lifetime store.Lifetime, names ...string,
) (Made, error) {
	for _, name := range names {
		if err := s.Home.CheckFree(name); err != nil {
			return Made{}, err
		}
	}
	base, err := s.Blueprints.Open(ctx, b.Source)
	if err != nil {
		return Made{}, err
	}
	defer base.Close()
	record, err := s.Blueprints.Record(b, base)
	if err != nil {
		return Made{}, err
	}
	base, notices, err := s.Prep.TryAdoptImage(ctx, base, &record)
	if err != nil {
		return Made{}, err
	}
	record.Lifetime = lifetime
	notices = append(notices, copyNotices(base, record.Config)...)
	if b.Warm && !base.CanFork(record.Config) {
		var ofWarming []string
		base, ofWarming, err = s.Warm.ForKeptVM(ctx, base, record)
		if err != nil {
			return Made{}, err
		}
		notices = append(notices, ofWarming...)
	}

	sourceIsLive := b.Source.VM != nil && b.Source.VM.Status.State.Live()
	sharesMemory := base.CanFork(record.Config) && (len(names) > 1 || sourceIsLive)
	if system := record.Config.System(); sharesMemory && !system.ForksRunTogether {
		base = base.WithoutMemory()
		notices = append(notices, "Two "+system.Name+" guests cannot run from one memory, so this boots from its disk.")
	}
	if len(names) > 1 {
		base.IsForOneVM = false
	}
	made, ofVolumes, err := s.instantiateAll(ctx, base, record, names)
	if err != nil {
		base.Stage.PurgeIfFailed(err)
		return Made{}, err
	}
	return Made{VMs: made, Notices: append(notices, ofVolumes...), Pause: base.Pause}, nil
}

// copyNotices says in what ways a VM with config is less than a full copy of base.
func copyNotices(base machine.Base, config vm.Config) (notices []string) {
	if base.Bundle.Memory != nil && !base.CanFork(config) {
		notices = append(notices, machine.CannotForkNotice)
	}
	if base.Stage != nil && base.Bundle.Files.Unsynced {
		notices = append(notices, vm.UnsyncedSaveNotice)
	}
	notices = append(notices, machine.PauseNotices(base.Pause)...)
	if !config.BootsWithAgent() {
		notices = append(notices, "Without an agent, the copy keeps any SSH host keys of its source.")
	}
	return notices
}

// instantiateAll makes a VM for each name, with its copies of the source's volumes. If one
// fails, it deletes all that it has made.
func (s *Service) instantiateAll(
	ctx context.Context, base machine.Base, record store.Record, names []string,
) (made []*store.VM, notices []string, err error) {
	for _, name := range names {
		record.Name = name
		v, claim, err := s.VMs.Instantiate(ctx, base, record)
		if err != nil {
			return nil, nil, errors.Join(err, s.takeBack(context.WithoutCancel(ctx), made))
		}
		made = append(made, v)
		ofVolumes, err := v.NameVolumeCopies(ctx)
		_ = claim.Close()
		if err != nil {
			return nil, nil, errors.Join(err, s.takeBack(context.WithoutCancel(ctx), made))
		}
		notices = append(notices, ofVolumes...)
	}
	return made, notices, nil
}

func (s *Service) takeBack(ctx context.Context, made []*store.VM) (err error) {
	for _, v := range made {
		err = errors.Join(err, s.VMs.Remove(ctx, v, machine.RemoveOptions{Purge: true}))
		s.Home.DeleteVolumesMadeFor(ctx, v)
	}
	return err
}

// checkRecord finds what would refuse a VM, before a long download or copy is spent on it.
func (s *Service) checkRecord(record store.Record) error {
	if err := s.Home.CheckFree(record.Name); err != nil {
		return err
	}
	return s.VMs.CheckMounts(record.Config)
}
