package machine

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Reverted is what became of the state that a revert replaced.
type Reverted struct {
	// Trash is the item that holds it. It has no ID if nothing was kept.
	Trash   store.Item
	Notices []string
}

// RevertOptions are the choices of a revert.
type RevertOptions struct {
	// Purge keeps what the revert replaces out of the trash.
	Purge bool
	// Force also reverts a volume that another VM could write after the snapshot.
	Force bool
}

// Revert puts a VM's disk, volumes, memory and hardware back to a snapshot, and leaves it
// stopped or suspended. It keeps the network rules, mounts and volumes that it has now, so a revert
// never widens what the guest may do. What it replaces goes to the trash.
func (s *Service) Revert(
	ctx context.Context, v *store.VM, snapshot store.Frozen, options RevertOptions,
) (Reverted, error) {
	// Find a missing file now, before the running VM is ended for nothing.
	if _, err := store.FilesOf(snapshot.Dir, snapshot.Bundle); err != nil {
		return Reverted{}, err
	}
	if err := v.AwaitVolumes(ctx); err != nil {
		return Reverted{}, err
	}
	if err := v.CheckVolumesRevert(snapshot, options.Force); err != nil {
		return Reverted{}, err
	}
	runningJobs := v.Jobs()
	releaseJobs := s.holdJobs(ctx, runningJobs)
	defer releaseJobs()

	var reverted Reverted
	hasBooted := v.Status.State == api.StateRunning || v.Status.State == api.StatePaused
	if hasBooted && !options.Purge {
		// A failure is only noted, since a revert is also the way out of a broken guest.
		if err := suspendIfResponsive(ctx, v); err != nil {
			reverted.Notices = append(reverted.Notices,
				"The trash has only the replaced disk, since the memory could not be saved: "+err.Error()+".")
		}
	}
	outlivesRevert := func(named vm.Volume) bool { return named.IsWritten() && !snapshot.Reverts(named) }
	if options.Purge && slices.ContainsFunc(v.Config.Volumes, outlivesRevert) {
		shutDownBriefly(ctx, v)
	}
	replaceState := func() (err error) {
		if err := v.CheckVolumesRevert(snapshot, options.Force); err != nil {
			return err
		}
		if !options.Purge {
			reverted.Trash, err = trashState(v)
			if err != nil {
				return err
			}
		}
		return s.restore(v, snapshot, runningJobs)
	}
	_, err := cutPower(ctx, v, func() error {
		defer v.RemoveUnusedFiles()
		return v.WithVolumesLock(ctx, replaceState)
	})
	return reverted, err
}

// restore gives a claimed VM the bundle of a snapshot. runningJobs are those that it had
// when the revert began.
func (s *Service) restore(v *store.VM, snapshot store.Frozen, runningJobs []string) error {
	if err := store.Link(snapshot.Dir, v.Dir, snapshot.Bundle); err != nil {
		return err
	}
	if err := v.RevertVolumes(snapshot); err != nil {
		return err
	}
	runningJobs = append(runningJobs, v.Jobs()...) // One may have begun meanwhile.
	err := v.Update(func(r *store.Record) {
		bundle := snapshot.Bundle
		bundle.Memory = bundle.Memory.WithReuse(vm.ReusedByRevert)
		bundle.Config.Network = r.Config.Network
		bundle.Config.Mounts = r.Config.Mounts
		bundle.Config.LocalDirs = r.Config.LocalDirs
		bundle.Config.Volumes = r.Config.Volumes
		if bundle.Memory == nil || !slices.Equal(r.Config.Volumes, snapshot.Config.Volumes) {
			bundle.DropMemory()
		}
		r.Bundle = bundle
		r.Status = store.StatusAtRest(bundle)
	})
	if err != nil {
		return err
	}
	s.noteRevertInJobs(v, runningJobs, snapshot)
	return nil
}

// suspendIfResponsive gives up on a frozen supervisor sooner than Suspend does.
func suspendIfResponsive(ctx context.Context, v *store.VM) error {
	return Dispatch(ctx, v, Cases{Live: func(supervisor *control.Client) error {
		if err := supervisor.Ping(ctx); err != nil {
			return err
		}
		return supervisor.Suspend(ctx)
	}})
}

// trashState puts the present state of a claimed VM in the trash.
func trashState(v *store.VM) (store.Item, error) {
	item, err := v.TrashState()
	if err != nil {
		return item, errdefs.New(errdefs.From(err).Code,
			"%s was not reverted, since its present state could not go to the trash: %w", v.Name, err).
			WithHint("To revert all the same, and lose that state, pass --purge (purge).")
	}
	return item, nil
}

// LastReplacedState returns what the last revert of a VM put in the trash.
func LastReplacedState(v *store.VM) (store.Item, error) {
	for _, item := range v.Items() {
		if item.Kind == store.ReplacedState {
			return item, nil
		}
	}
	return store.Item{}, errdefs.New(api.CodeNotFound, "the trash has no state that a revert of %s replaced", v.Name).
		WithHint("See the trash with `mirage ls --deleted` (vm_list with deleted).")
}
