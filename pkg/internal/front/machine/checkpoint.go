package machine

import (
	"context"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Checkpoint takes the snapshot that comes before a change to a guest, and deletes the oldest
// ones, except for those whose ids are in spared. It returns the snapshot's name, which is empty
// if the VM takes no checkpoints. After an error the change must not be made.
func (s *Service) Checkpoint(
	ctx context.Context, v *store.VM, label string, spared []string,
) (name string, err error) {
	err = InTurn(ctx, v, "a checkpoint", store.InOrder, func() error {
		// The setting may have changed during the wait for the turn.
		if v.Checkpoints.Keep == 0 {
			return nil
		}
		if err := checkTakesCalls(v); err != nil {
			return err
		}
		checkpoint, err := s.saveCheckpoint(ctx, v, label)
		if err != nil {
			return noCheckpointError(v, err)
		}
		name = checkpoint.Name
		// The call is protected by now, and the next one prunes again.
		if _, err := s.PruneCheckpoints(ctx, v, spared); err != nil {
			zap.L().Warn("an old checkpoint was not deleted", zap.String("vm", v.Name), zap.Error(err))
		}
		return nil
	})
	return name, err
}

// checkTakesCalls refuses a call that the guest could not get, so that it pushes out no checkpoint.
// A suspended VM needs no waking for its checkpoint, since its memory is saved already.
func checkTakesCalls(v *store.VM) error {
	state := v.Status.State
	if state == api.StatePaused {
		return errdefs.New(api.CodeWrongState, "%s is paused", v.Name).
			WithHint("Let it run with `mirage resume %s` (vm_start).", v.Name)
	}
	if !state.Live() && state != api.StateSuspended {
		return NotRunning(v)
	}
	return nil
}

func (s *Service) saveCheckpoint(ctx context.Context, v *store.VM, label string) (store.Frozen, error) {
	copied, err := s.Copy(ctx, v)
	if err != nil {
		return store.Frozen{}, err
	}
	defer copied.Discard()
	return v.PutCheckpoint(ctx, copied.Stage, store.Frozen{Bundle: copied.Bundle}, label)
}

func noCheckpointError(v *store.VM, err error) error {
	cause := errdefs.From(err)
	return errdefs.New(cause.Code, "nothing was done, since %s could not take a checkpoint first: %w", v.Name, err).
		WithHint("%s To go on without checkpoints, and lose those that it has, "+
			"use `mirage set %s --checkpoints 0` (vm_configure).", cause.Hint, v.Name)
}

// PruneCheckpoints is store.VM.PruneCheckpoints, which also ends what was kept ready for runs of them.
func (s *Service) PruneCheckpoints(ctx context.Context, v *store.VM, spared []string) (deleted int, err error) {
	deleted, err = v.PruneCheckpoints(ctx, spared)
	if deleted > 0 {
		s.AfterRemove()
	}
	return deleted, err
}
