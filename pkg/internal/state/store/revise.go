package store

import (
	"context"
)

// Revise gives an entry other files, unless isDone holds for it by then. Of many
// callers at once only one does the work. The entry keeps its id and all else that
// revise does not change, and revise fills the stage with its files.
func (s BundleStore) Revise(ctx context.Context, entry Frozen, isDone func(Frozen) bool, revise func(*Stage, *Frozen) error) (Frozen, error) {
	// The lock is not that of Ensure, since revise may need another entry to be made.
	lock, err := s.lockName(ctx, s.noun+"-revision", entry.Name)
	if err != nil {
		return Frozen{}, err
	}
	defer lock.Close()
	current := s.read(entry.Name)
	if current.ID != entry.ID {
		return Frozen{}, Superseded(entry.Name)
	}
	if isDone(current) {
		return current, nil
	}

	stage, err := s.home.Stage()
	if err != nil {
		return Frozen{}, err
	}
	defer stage.Discard()
	if err := revise(stage, &current); err != nil {
		return Frozen{}, err
	}
	return s.Replace(ctx, stage, current, entry)
}
