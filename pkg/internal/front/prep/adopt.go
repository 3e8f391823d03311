package prep

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A system from Tart or Lume is stored as it came, and marked with Config.AgentPending.
// Its first use adopts it: a copy of its disk gets the agent, and takes the original's
// place only if all went well. So a pull needs no VM, and no failure costs a download.

// adoptCopy returns a private copy of a base that has the agent. The caller closes it. record
// has the configuration and the owner of the VM that the copy is for.
func (s *Service) adoptCopy(ctx context.Context, base machine.Base, record store.Record) (machine.Base, error) {
	stage, err := s.Home.Stage()
	if err != nil {
		return machine.Base{}, err
	}
	bundle, err := s.adoptInto(ctx, stage, base, record)
	if err != nil {
		stage.Discard()
		return machine.Base{}, err
	}
	return machine.Base{ID: base.ID, Dir: stage.Dir, Bundle: bundle, Stage: stage}, nil
}

// adoptInto fills a stage with the files of base and the agent, and returns their bundle.
func (s *Service) adoptInto(
	ctx context.Context, stage *store.Stage, base machine.Base, record store.Record,
) (vm.Bundle, error) {
	if _, err := s.Spawner.Probe(ctx, record.Config.Hardware); err != nil {
		return vm.Bundle{}, err
	}
	adopt := s.adoptLinux
	if base.Bundle.Config.System().DiskEditedOnHost {
		adopt = s.adoptMac
	}
	files, err := adopt(ctx, stage, base, record)
	if err != nil {
		return vm.Bundle{}, err
	}
	bundle := base.Bundle
	bundle.Files = files
	markAgentInstalled(&bundle.Config)
	return bundle, nil
}

func (s *Service) adoptLinux(
	ctx context.Context, stage *store.Stage, base machine.Base, record store.Record,
) (files vm.Files, err error) {
	if err := store.Link(base.Dir, stage.Dir, base.Bundle); err != nil {
		return vm.Files{}, err
	}
	files = base.Bundle.Files
	files.Disk, _, err = s.prepareLinuxDisk(ctx, stage.Dir, files.Disk, record)
	return files, err
}

// cannotAdopt reports whether an adoption failed because of the system itself, so that
// another try would fail too.
func cannotAdopt(err error) bool {
	return errors.Is(err, errNoRemoteLogin) || errors.Is(err, errAgentRefused) || errors.Is(err, provision.ErrNoSystem)
}

func notAdoptedNotice(name string, cause error) string {
	return name + " has no agent: " + cause.Error() + "."
}

// adoptImage gives an image the agent for good. The image keeps its id, since to its
// users it is the same one.
func (s *Service) adoptImage(ctx context.Context, image store.Frozen, record store.Record) (machine.Base, error) {
	isAdopted := func(current store.Frozen) bool { return !current.Config.AgentPending }
	adopt := func(stage *store.Stage, current *store.Frozen) (err error) {
		current.Bundle, err = s.adoptInto(ctx, stage, machine.BaseOf(*current), record)
		return err
	}
	adopted, err := s.Home.Images().Revise(ctx, image, isAdopted, adopt)
	return machine.BaseOf(adopted), err
}

// TryAdoptImage adopts the image of a VM that is being created, and that is of use without
// the agent too. It returns the base to make that VM from, and updates its record.
func (s *Service) TryAdoptImage(
	ctx context.Context, base machine.Base, record *store.Record,
) (_ machine.Base, notices []string, err error) {
	if base.Image == nil || !base.Bundle.Config.AgentPending {
		return base, nil, nil
	}
	adopted, err := s.adoptImage(ctx, *base.Image, *record)
	switch {
	case err == nil:
		markAgentInstalled(&record.Config)
		return adopted, nil, nil
	case cannotAdopt(err):
		if len(record.Config.GuestPaths()) > 0 && !record.Config.System().MountsAreDevices {
			return machine.Base{}, nil, err // these mounts need the agent
		}
		record.Config.AgentPending = false
		return base, []string{notAdoptedNotice(record.Source, err)}, nil
	case errdefs.Is(err, api.CodeLimitExceeded):
		// The host has no room to boot it now, so the VM's first start does this.
		return base, nil, nil
	default:
		return machine.Base{}, nil, err
	}
}

// adoptVM gives a claimed VM the agent, if it is still to get one.
func (s *Service) adoptVM(ctx context.Context, v *store.VM) error {
	if !v.Config.AgentPending {
		return nil
	}
	adopted, err := s.adoptCopy(ctx, machine.Base{Dir: v.Dir, Bundle: v.Bundle}, v.Record)
	if err != nil {
		return err
	}
	defer adopted.Close()
	defer v.RemoveUnusedFiles()
	if err := store.Link(adopted.Dir, v.Dir, adopted.Bundle); err != nil {
		return err
	}
	return v.Update(func(r *store.Record) {
		r.Files = adopted.Bundle.Files
		r.Inherited = true
		markAgentInstalled(&r.Config)
	})
}

// TryAdoptVM adopts a claimed VM that is of use without the agent too. If its system
// cannot take the agent this way, the notice says why, and no later call tries again.
func (s *Service) TryAdoptVM(ctx context.Context, v *store.VM) (notices []string, err error) {
	cause := s.adoptVM(ctx, v)
	if !cannotAdopt(cause) {
		return nil, cause
	}
	err = v.Update(func(r *store.Record) { r.Config.AgentPending = false })
	return []string{notAdoptedNotice(v.Name, cause)}, err
}

// OpenAdopted opens the source of a VM that must run commands, and adopts it first if it is
// still to get the agent. The caller closes the result.
func (s *Service) OpenAdopted(ctx context.Context, b blueprint.Blueprint) (machine.Base, error) {
	v := b.Source.VM
	if v != nil && b.Source.Frozen == nil && v.Config.AgentPending {
		if err := s.adoptInTurn(ctx, v); err != nil {
			return machine.Base{}, err
		}
	}
	base, err := s.Blueprints.Open(ctx, b.Source)
	if err != nil {
		return machine.Base{}, err
	}
	if !base.Bundle.Config.AgentPending {
		return base, nil
	}
	defer base.Close()
	// This comes first, because it refuses hardware that the caller's profile has not allowed.
	record, err := s.Blueprints.Record(b, base)
	if err != nil {
		return machine.Base{}, err
	}
	if base.Image != nil {
		return s.adoptImage(ctx, *base.Image, record)
	}
	return s.adoptCopy(ctx, base, record) // a snapshot never changes, so each run does this anew
}

// adoptInTurn leaves a live VM alone, since its start has adopted it.
func (s *Service) adoptInTurn(ctx context.Context, v *store.VM) error {
	adopt := func() error { return s.adoptVM(ctx, v) }
	return machine.InTurn(ctx, v, "installing the agent", store.InOrder, func() error {
		return machine.Dispatch(ctx, v, machine.Cases{AtRest: adopt})
	})
}
