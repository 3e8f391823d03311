package workspace

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Undo brings back what an apply has overwritten. It is a merge too, so it keeps the edits that
// the host's files have had since.
func (w *Workspace) Undo(
	ctx context.Context, applied store.Item, paths Selection, options ApplyOptions,
) (Outcome, error) {
	changes, err := w.StoredChanges(applied, paths)
	if err != nil {
		return Outcome{}, err
	}
	host, found, err := w.lockAndRead(ctx, changes.list)
	if err != nil {
		return Outcome{}, err
	}
	defer host.close()
	admitted, skipped, err := w.admitUndo(changes.list, found)
	if err != nil {
		return Outcome{}, err
	}
	m := &merger{scratch: w.scratch, found: found, force: options.Force, sides: sides{
		ours:   "the host",
		theirs: "the undo",
		advice: "Those files were edited after the apply. Name only the other paths, or drop those " +
			"edits with --force (force).",
	}}
	outcome, err := m.plan(admitted)
	if err != nil {
		return Outcome{}, err
	}
	outcome.Skipped = skipped
	outcome.Notices = changes.Notices
	if options.DryRun {
		return outcome, nil
	}
	t := transaction{workspace: w, tree: host.tree, options: options, steps: m.steps}
	if options.VM != nil {
		t.baseSteps, err = w.baseStepsOfUndo(applied, paths, changes.list, admitted)
		if err != nil {
			return Outcome{}, err
		}
	}
	if len(paths) == 0 && len(skipped) == 0 {
		t.undoes = applied.ID
	}
	outcome.UndoID, err = t.run(ctx)
	return outcome, err
}

// baseStepsOfUndo takes the base back too, so that the guest's changes show in its diff again.
// Otherwise the next sync would take them from the guest as well.
func (w *Workspace) baseStepsOfUndo(applied store.Item, paths Selection, asked, admitted []change) ([]change, error) {
	steps, err := w.packs.readChanges(filepath.Join(applied.Content(), baseStepsFile))
	if err != nil {
		return nil, err
	}
	// The base follows the folder. Where the apply wrote nothing, the paths decide.
	isUndone := map[string]bool{}
	for _, path := range pathsOf(asked) {
		isUndone[path] = false
	}
	for _, path := range pathsOf(admitted) {
		isUndone[path] = true
	}
	steps = slices.DeleteFunc(steps, func(c change) bool {
		if undone, wasAsked := isUndone[c.new.Path]; wasAsked {
			return !undone
		}
		return !paths.has(c.new.Path)
	})
	steps, err = pairRenames(steps)
	if err != nil {
		return nil, err
	}
	return w.mergeIntoBase(steps)
}

// mergeIntoBase returns the steps that make some changes to a base which may have moved on, as by
// a sync. It leaves out each change that conflicts.
func (w *Workspace) mergeIntoBase(changes []change) (steps []change, err error) {
	for _, c := range changes {
		m := &merger{scratch: w.scratch, found: map[string]file{
			c.old.Path: w.base.find(c.old.Path),
			c.new.Path: w.base.find(c.new.Path),
		}}
		if err := m.planChange(c); err != nil {
			return nil, err
		}
		if len(m.conflicts) == 0 {
			steps = append(steps, m.steps...)
		}
	}
	slices.SortFunc(steps, byNewPath)
	return steps, nil
}
