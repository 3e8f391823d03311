package machine

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Reverted is what became of the state that a revert replaced.
type Reverted struct {
	// Trash is the item that holds it. It has no ID if nothing was kept.
	Trash   store.Item
	Notices []string
}

// Revert puts a VM's disk, memory and hardware back to a snapshot, and leaves it
// stopped or suspended. Network rules and mounts stay as they are now, so a revert
// never widens what the guest may do. What it replaces goes to the trash, unless
// purge is set.
func (h *Host) Revert(ctx context.Context, v *store.VM, snapshot store.Frozen, purge bool) (reverted Reverted, err error) {
	// A snapshot with a layer missing must not cost the running VM its life.
	if _, err := store.FilesOf(snapshot.Dir, snapshot.Bundle); err != nil {
		return reverted, err
	}
	running := v.Jobs()
	defer h.holdJobs(ctx, running)()
	if state := v.Status.State; !purge && (state == api.StateRunning || state == api.StatePaused) {
		// A revert is also the way out of a guest that is too broken to be saved.
		if err := h.suspendIfResponsive(ctx, v); err != nil {
			reverted.Notices = append(reverted.Notices, "The trash has only the replaced disk, since the memory could not be saved: "+err.Error()+".")
		}
	}
	_, err = h.cutPower(ctx, v, func() error {
		defer v.Tidy()
		if !purge {
			if err := reverted.keep(v); err != nil {
				return err
			}
		}
		if err := store.Link(snapshot.Dir, v.Dir, snapshot.Bundle); err != nil {
			return err
		}
		running = append(running, v.Jobs()...) // One may have begun meanwhile.
		err := v.Update(func(r *store.Record) {
			network, mounts := r.Config.Network, r.Config.Mounts
			r.Bundle = snapshot.Bundle
			r.Config.Network, r.Config.Mounts = network, mounts
			r.Status = store.AtRest(r.Bundle)
		})
		if err != nil {
			return err
		}
		h.noteRevert(v, running, snapshot)
		return nil
	})
	return reverted, err
}

// suspendIfResponsive gives up on a frozen supervisor sooner than Suspend does.
func (h *Host) suspendIfResponsive(ctx context.Context, v *store.VM) error {
	atRest := func() error { return nil }
	return h.either(ctx, v, atRest, func(supervisor *control.Client) error {
		if err := supervisor.Ping(ctx); err != nil {
			return err
		}
		return supervisor.Suspend(ctx)
	})
}

// keep puts the state of a claimed VM in the trash.
func (r *Reverted) keep(v *store.VM) (err error) {
	r.Trash, err = v.TrashState()
	if err == nil {
		return nil
	}
	cause := errdefs.From(err)
	return errdefs.New(cause.Code, "%s was not reverted, since its present state could not go to the trash: %w", v.Name, err).
		WithHint("To revert all the same, and lose that state, pass --purge (purge).")
}

// LastReplacedState returns what the last revert of a VM put in the trash.
func LastReplacedState(v *store.VM) (store.Item, error) {
	items := v.Items()
	i := slices.IndexFunc(items, func(item store.Item) bool { return item.Kind == store.ReplacedState })
	if i < 0 {
		return store.Item{}, errdefs.New(api.CodeNotFound, "the trash has no state that a revert of %s replaced", v.Name).
			WithHint("See the trash with `mirage ls --deleted` (vm_list with deleted).")
	}
	return items[i], nil
}
