package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Reconfigure commits a change to the record, and has a live VM apply it. If the VM
// cannot, the change is taken back.
func (h *Host) Reconfigure(ctx context.Context, v *store.VM, change func(*store.Record)) error {
	return h.Change(ctx, v, Changes{Record: func(r *store.Record) error {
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
func (h *Host) Change(ctx context.Context, v *store.VM, changes Changes) error {
	var undos []func() error
	return h.InTurn(ctx, v, "a change of settings", store.InOrder, func(h *Host) error {
		// step commits one change, and has a live VM apply it.
		step := func(commit func() (undo func() error, err error)) error {
			return h.applying(ctx, v, func() error {
				undo, err := commit()
				if err == nil {
					undos = append(undos, undo)
				}
				return err
			})
		}
		err := step(func() (func() error, error) { return v.Try(changes.Record) })
		if err == nil && changes.Name != "" {
			err = step(func() (func() error, error) { return v.Rename(ctx, changes.Name) })
		}
		// This comes last, since nothing puts an ISO back.
		if err == nil && changes.Eject {
			err = h.Eject(ctx, v)
		}
		if err != nil && len(undos) > 0 {
			return h.takeBack(context.WithoutCancel(ctx), v, undos, err)
		}
		return err
	})
}

// applying runs commit, and has a live VM follow its record.
func (h *Host) applying(ctx context.Context, v *store.VM, commit func() error) error {
	return h.either(ctx, v, commit, func(supervisor *control.Client) error {
		if err := commit(); err != nil {
			return err
		}
		return supervisor.Reconfigure(ctx)
	})
}

// takeBack undoes the steps of a change that has failed with cause, and returns its error.
func (h *Host) takeBack(ctx context.Context, v *store.VM, undos []func() error, cause error) error {
	var failed error
	for _, undo := range slices.Backward(undos) {
		failed = errors.Join(failed, undo())
	}
	if !errors.Is(cause, control.ErrUnresponsive) {
		_ = h.applying(ctx, v, func() error { return nil }) // cause says more
	}
	if failed != nil {
		return fmt.Errorf("%w, and not all of the change could be taken back: %w", cause, failed)
	}
	return cause
}
