package machine

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/provision"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// A system from Tart or Lume is stored as it came, and marked with Config.AgentPending.
// Its first use adopts it: a copy of its disk gets the agent, and takes the original's
// place only if all went well. So a pull needs no VM, and no failure costs a download.

// adopt returns a copy of an origin that has the agent. The caller closes it. record
// has the configuration and the owner of the VM that the copy is for.
func (h *Host) adopt(ctx context.Context, o origin, record store.Record) (origin, error) {
	stage, err := h.Home.Stage()
	if err != nil {
		return origin{}, err
	}
	adopted := origin{id: o.id, dir: stage.Dir, bundle: o.bundle, stage: stage}
	if err := h.adoptInto(ctx, stage, &adopted.bundle, o.dir, record); err != nil {
		stage.Discard()
		return origin{}, err
	}
	return adopted, nil
}

// adoptInto fills a stage with the files that bundle has in dir, and the agent.
func (h *Host) adoptInto(ctx context.Context, stage *store.Stage, bundle *vm.Bundle, dir string, record store.Record) error {
	if _, err := h.Probe(ctx, record.Config.Hardware); err != nil {
		return err
	}
	if bundle.Config.OS == api.MacOS {
		if err := h.adoptMac(ctx, stage, bundle, dir, record); err != nil {
			return err
		}
	} else {
		if err := store.Link(dir, stage.Dir, *bundle); err != nil {
			return err
		}
		prepared, _, err := h.prepLinuxDisk(ctx, stage.Dir, bundle.Files.Disk, record)
		if err != nil {
			return err
		}
		bundle.Files.Disk = prepared
	}
	bundle.Config.Agent = true
	bundle.Config.AgentPending = false
	return nil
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
func (h *Host) adoptImage(ctx context.Context, image store.Frozen, record store.Record) (origin, error) {
	isAdopted := func(image store.Frozen) bool { return !image.Config.AgentPending }
	image, err := h.Home.Images().Revise(ctx, image, isAdopted, func(stage *store.Stage, image *store.Frozen) error {
		return h.adoptInto(ctx, stage, &image.Bundle, image.Dir, record)
	})
	return frozenOrigin(image), err
}

// tryAdoptImage is adoptImage for a VM that is being created, and that is of use without
// the agent too. It returns the origin to make that VM from, and updates its record.
func (h *Host) tryAdoptImage(ctx context.Context, o origin, record *store.Record) (_ origin, notices []string, err error) {
	if o.image == nil || !o.bundle.Config.AgentPending {
		return o, nil, nil
	}
	adopted, err := h.adoptImage(ctx, *o.image, *record)
	switch {
	case err == nil:
		record.Config.Agent = true
		record.Config.AgentPending = false
		return adopted, nil, nil
	case cannotAdopt(err):
		if len(record.Config.Mounts) > 0 && record.Config.OS != api.MacOS {
			return origin{}, nil, err // these mounts need the agent
		}
		record.Config.AgentPending = false
		return o, []string{notAdoptedNotice(record.Source, err)}, nil
	case errdefs.Is(err, api.CodeLimitExceeded):
		// The host has no room to boot it now, so the VM's first start does this.
		return o, nil, nil
	default:
		return origin{}, nil, err
	}
}

// adoptVM gives a claimed VM the agent, if it is still to get one.
func (h *Host) adoptVM(ctx context.Context, v *store.VM) error {
	if !v.Config.AgentPending {
		return nil
	}
	adopted, err := h.adopt(ctx, origin{dir: v.Dir, bundle: v.Bundle}, v.Record)
	if err != nil {
		return err
	}
	defer adopted.close()
	defer v.Tidy()
	if err := store.Link(adopted.dir, v.Dir, adopted.bundle); err != nil {
		return err
	}
	return v.Update(func(r *store.Record) {
		r.Files = adopted.bundle.Files
		r.Config.Agent = true
		r.Config.AgentPending = false
		r.Inherited = true
	})
}

// tryAdoptVM is adoptVM for a VM that is of use without the agent too. If its system
// cannot take the agent this way, the notice says why, and no later call tries again.
func (h *Host) tryAdoptVM(ctx context.Context, v *store.VM) (notices []string, err error) {
	cause := h.adoptVM(ctx, v)
	if !cannotAdopt(cause) {
		return nil, cause
	}
	err = v.Update(func(r *store.Record) { r.Config.AgentPending = false })
	return []string{notAdoptedNotice(v.Name, cause)}, err
}

// openForCommands is open for a source that must have the agent.
func (h *Host) openForCommands(ctx context.Context, b Blueprint) (origin, error) {
	if v := b.Source.VM; v != nil && b.Source.Frozen == nil && v.Config.AgentPending {
		err := h.InTurn(ctx, v, "installing the agent", store.InOrder, func(h *Host) error {
			alreadyStarted := func(*control.Client) error { return nil }
			return h.either(ctx, v, func() error { return h.adoptVM(ctx, v) }, alreadyStarted)
		})
		if err != nil {
			return origin{}, err
		}
	}
	o, err := h.open(ctx, b.Source)
	if err != nil || !o.bundle.Config.AgentPending {
		return o, err
	}
	defer o.close()
	// This comes first, because it refuses hardware that the caller's profile has not allowed.
	record, err := h.recordFor(b, o)
	if err != nil {
		return origin{}, err
	}
	if o.image != nil {
		return h.adoptImage(ctx, *o.image, record)
	}
	return h.adopt(ctx, o, record) // a snapshot never changes, so each run does this anew
}
