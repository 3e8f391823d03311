package machine

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// lastSyncTimeout is how long a guest that is being deleted gets to write out its caches.
const lastSyncTimeout = 2 * time.Second

// RemoveOptions are the choices of a deletion.
type RemoveOptions struct {
	// Force ends a live VM rather than refuse.
	Force bool
	// Purge deletes it for good, in place of moving it to the trash.
	Purge bool
}

// CheckRemove refuses a live VM unless the deletion is forced, as Remove does.
func CheckRemove(v *store.VM, options RemoveOptions) error {
	if v.Status.State.Live() && !options.Force {
		return errdefs.New(api.CodeWrongState, "%s is %s", v.Name, v.Status.State).
			WithHint("Stop it with `mirage stop %s` (vm_stop), or pass --force (force).", v.Name)
	}
	return nil
}

// Remove deletes a VM with its snapshots. Its clones are unharmed.
func (s *Service) Remove(ctx context.Context, v *store.VM, options RemoveOptions) error {
	defer s.AfterRemove()
	if options.Purge {
		held := v.HeldMemory()
		defer held.Release()
	}
	remove := func() error {
		if options.Purge || v.Role != store.Kept {
			return v.Destroy(ctx)
		}
		return v.Trash(ctx)
	}
	if !options.Force {
		refuse := func(*control.Client) error { return CheckRemove(v, options) }
		return Dispatch(ctx, v, Cases{AtRest: remove, Live: refuse})
	}
	canBeRecovered := !options.Purge && v.Role == store.Kept
	if canBeRecovered || v.Config.WritesVolumes() {
		shutDownBriefly(ctx, v)
	}
	_, err := cutPower(ctx, v, remove)
	if v.Role != store.Kept && errdefs.Is(err, api.CodeNotFound) {
		return nil // its supervisor has destroyed it
	}
	return err
}

// shutDownBriefly gives a live guest a moment to shut down in order, so that a database
// is clean on the disks that outlive it. Whatever goes wrong, the power is cut next.
func shutDownBriefly(ctx context.Context, v *store.VM) {
	_ = Dispatch(ctx, v, Cases{Live: func(supervisor *control.Client) error {
		if err := supervisor.Ping(ctx); err != nil {
			return err
		}
		timeout := control.DeletionShutdownTimeout
		if len(v.Config.Services) > 0 {
			timeout += vm.ServiceGrace
		}
		stopCtx, cancelStop := context.WithTimeout(ctx, timeout)
		defer cancelStop()
		if _, err := supervisor.Stop(stopCtx, false); err == nil {
			return nil
		}
		// A guest that is slow to stop can still write out what it has.
		syncCtx, cancelSync := context.WithTimeout(ctx, lastSyncTimeout)
		defer cancelSync()
		_ = NewGuest(v, supervisor).Sync(syncCtx)
		return nil
	}})
}
