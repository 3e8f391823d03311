package machine

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// RemoveOptions are the choices of a deletion.
type RemoveOptions struct {
	// Force ends a live VM rather than refuse.
	Force bool
	// Purge passes the trash by.
	Purge bool
}

// CheckRemove returns the error that Remove would begin with.
func CheckRemove(v *store.VM, options RemoveOptions) error {
	if v.Status.State.Live() && !options.Force {
		return errdefs.New(api.CodeWrongState, "%s is %s", v.Name, v.Status.State).
			WithHint("Stop it with `mirage stop %s` (vm_stop), or pass --force (force).", v.Name)
	}
	return nil
}

// Remove deletes a VM with its snapshots. Its clones are unharmed.
func (h *Host) Remove(ctx context.Context, v *store.VM, options RemoveOptions) error {
	defer h.Spares.dropOrphans()
	remove := func() error {
		if options.Purge || v.Role != store.Kept {
			return v.Destroy(ctx)
		}
		return v.Trash(ctx)
	}
	if !options.Force {
		return h.either(ctx, v, remove, func(*control.Client) error { return CheckRemove(v, options) })
	}
	if !options.Purge && v.Role == store.Kept {
		h.shutDownBriefly(ctx, v)
	}
	_, err := h.cutPower(ctx, v, remove)
	if v.Role != store.Kept && errdefs.Is(err, api.CodeNotFound) {
		return nil // its supervisor has destroyed it
	}
	return err
}

// shutDownBriefly gives a live guest a moment to shut down in order, so that a database
// in it is clean if the VM is recovered. Whatever goes wrong, the power is cut next.
func (h *Host) shutDownBriefly(ctx context.Context, v *store.VM) {
	atRest := func() error { return nil }
	_ = h.either(ctx, v, atRest, func(supervisor *control.Client) error {
		if err := supervisor.Ping(ctx); err != nil {
			return err
		}
		grace, cancel := context.WithTimeout(ctx, control.DeletionGrace)
		defer cancel()
		if _, err := supervisor.Stop(grace, false); err == nil {
			return nil
		}
		// A guest that is slow to stop can still write out what it has.
		brief, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = newGuest(v, supervisor).Sync(brief)
		return nil
	})
}
