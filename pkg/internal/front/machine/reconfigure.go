package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Reconfigure commits a change to the record, and has a live VM apply it. If the VM
// cannot, the change is taken back.
func (s *Service) Reconfigure(ctx context.Context, v *store.VM, change func(*store.Record)) error {
	return s.Change(ctx, v, Changes{Record: func(r *store.Record) error {
		change(r)
		return nil
	}})
}

// Changes are made together, or not at all.
type Changes struct {
	Record func(*store.Record) error
	// Name is the VM's new name, if it gets one.
	Name string
	// Eject takes the ISO out.
	Eject bool
}

// Change is Reconfigure with the changes that take more than the record.
func (s *Service) Change(ctx context.Context, v *store.VM, changes Changes) error {
	return InTurn(ctx, v, "a change of settings", store.InOrder, func() error {
		tx := transaction{vm: v}
		if err := tx.apply(ctx, changes); err != nil {
			return tx.rollBack(context.WithoutCancel(ctx), err)
		}
		return nil
	})
}

// transaction makes changes to one VM, and remembers how to undo them.
type transaction struct {
	vm    *store.VM
	undos []func() error
}

func (t *transaction) apply(ctx context.Context, changes Changes) error {
	editRecord := func() (func() error, error) { return t.vm.UpdateWithUndo(changes.Record) }
	if err := t.step(ctx, editRecord); err != nil {
		return err
	}
	if changes.Name != "" {
		rename := func() (func() error, error) { return t.vm.Rename(ctx, changes.Name) }
		if err := t.step(ctx, rename); err != nil {
			return err
		}
	}
	// This comes last, since nothing puts an ISO back.
	if changes.Eject {
		return eject(ctx, t.vm)
	}
	return nil
}

// step commits one change, and has a live VM apply it.
func (t *transaction) step(ctx context.Context, commit func() (undo func() error, err error)) error {
	commitWithUndo := func() error {
		undo, err := commit()
		if err != nil {
			return err
		}
		t.undos = append(t.undos, undo)
		return nil
	}
	return Dispatch(ctx, t.vm, Cases{
		AtRest: commitWithUndo,
		Live: func(supervisor *control.Client) error {
			if err := commitWithUndo(); err != nil {
				return err
			}
			return supervisor.Reconfigure(ctx)
		},
	})
}

// rollBack undoes the steps of a change that has failed with cause, and returns its error.
func (t *transaction) rollBack(ctx context.Context, cause error) error {
	if len(t.undos) == 0 {
		return cause
	}
	var undoErr error
	for _, undo := range slices.Backward(t.undos) {
		undoErr = errors.Join(undoErr, undo())
	}
	if !errors.Is(cause, control.ErrUnresponsive) {
		_ = followRecord(ctx, t.vm) // cause says more than this error would
	}
	if undoErr != nil {
		return fmt.Errorf("%w, and not all of the change could be taken back: %w", cause, undoErr)
	}
	return cause
}

// eject takes the ISO out of a VM for good. Without one it does nothing.
func eject(ctx context.Context, v *store.VM) error {
	if v.Files.ISO == "" {
		return v.Err
	}
	forgetISO := func(r *store.Record) { r.Files.ISO = "" }
	return Dispatch(ctx, v, Cases{
		AtRest: func() error {
			if v.Memory != nil {
				return errdefs.New(api.CodeWrongState, "%s is suspended with the ISO in its drive", v.Name).
					WithHint("Resume it with `mirage start %s` (vm_start), and eject then.", v.Name)
			}
			defer v.RemoveUnusedFiles()
			return v.Update(forgetISO)
		},
		Live: func(supervisor *control.Client) error {
			if err := supervisor.Eject(ctx); err != nil {
				return err
			}
			if err := v.Update(forgetISO); err != nil {
				return err
			}
			return supervisor.Reconfigure(ctx)
		},
	})
}
