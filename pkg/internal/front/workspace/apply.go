package workspace

import (
	"context"
	"io"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// ApplyOptions are the choices of an apply or an undo.
type ApplyOptions struct {
	DryRun, Force bool
	// Writable has globs of the protected files that may be written all the same.
	Writable []string
	// VM is the one whose base moves, and the caller has its turn. It is nil for changes that
	// have outlived their VM.
	VM *store.VM
	// Source is how an undo finds this apply.
	Source store.ChangeSource
}

// Apply merges changes into the host's folder: all that may be written, or after an error none.
func (w *Workspace) Apply(ctx context.Context, changes Changes, options ApplyOptions) (Outcome, error) {
	host, err := w.lockHost(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer host.close()
	found, err := w.readHost(host.tree, changes.list)
	if err != nil {
		return Outcome{}, err
	}
	admitted, skipped, err := w.admit(changes.list, found, options.Writable)
	if err != nil {
		return Outcome{}, err
	}
	m := &merger{scratch: w.scratch, found: found, force: options.Force, sides: sides{
		ours:   "the host",
		theirs: "the guest",
		advice: "Make those files agree on one side, name only the other paths, or take the guest's " +
			"lines with --force (force).",
	}}
	effective, err := m.plan(admitted)
	if err != nil {
		return Outcome{}, err
	}

	outcome := m.outcome(effective)
	outcome.Skipped = skipped
	if options.DryRun {
		return outcome, nil
	}
	t := transaction{workspace: w, tree: host.tree, options: options, steps: m.steps, baseSteps: unpaired(admitted)}
	outcome.UndoID, err = t.run(ctx)
	return outcome, err
}

// Undo brings back what an apply has overwritten. It is a merge too, so it keeps the edits that
// the host's files have had since. It restores only what the host had, so it protects nothing.
func (w *Workspace) Undo(ctx context.Context, applied store.Item, paths Selection, options ApplyOptions) (Outcome, error) {
	changes, err := w.StoredChanges(applied, paths)
	if err != nil {
		return Outcome{}, err
	}
	host, err := w.lockHost(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer host.close()
	found, err := w.readHost(host.tree, changes.list)
	if err != nil {
		return Outcome{}, err
	}
	m := &merger{scratch: w.scratch, found: found, force: options.Force, sides: sides{
		ours:   "the host",
		theirs: "the undo",
		advice: "Those files were edited after the apply. Name only the other paths, or drop those " +
			"edits with --force (force).",
	}}
	effective, err := m.plan(changes.list)
	if err != nil {
		return Outcome{}, err
	}

	outcome := m.outcome(effective)
	outcome.Notices = changes.Notices
	if options.DryRun {
		return outcome, nil
	}
	t := transaction{workspace: w, tree: host.tree, options: options, steps: m.steps}
	t.baseSteps, err = w.baseStepsOfUndo(applied, changes, paths)
	if err != nil {
		return Outcome{}, err
	}
	if len(paths) == 0 {
		t.undoes = applied.ID
	}
	outcome.UndoID, err = t.run(ctx)
	return outcome, err
}

// baseStepsOfUndo takes the base back too, so that the guest's changes show in its diff again.
// It leaves alone a path whose base has moved on since.
func (w *Workspace) baseStepsOfUndo(applied store.Item, undone Changes, paths Selection) ([]change, error) {
	steps, err := w.packs.readChanges(filepath.Join(applied.Content(), baseStepsFile))
	if err != nil {
		return nil, err
	}
	// The other half of a rename is undone too, although no path names it.
	touched := pathsOf(undone.list)
	return slices.DeleteFunc(steps, func(c change) bool {
		_, isTouched := slices.BinarySearchFunc(touched, c.new.Path, pathfilter.Compare)
		return !(isTouched || paths.has(c.new.Path)) || w.base.find(c.old.Path).Version != c.old.Version
	}), nil
}

// lockedHost is the host's folder while no other apply, copy or mount changes it.
type lockedHost struct {
	tree *worktree.Tree
	lock *protect.Lock
}

func (h lockedHost) close() {
	h.tree.Close()
	h.lock.Close()
}

func (w *Workspace) lockHost(ctx context.Context) (lockedHost, error) {
	lock, err := lockFolder(ctx, w.Home, w.Record.Host)
	if err != nil {
		return lockedHost{}, err
	}
	// The lock may have been that of an apply which has just been killed.
	if err := settleJournalsOf(ctx, w.Home, w.Record.Host); err != nil {
		lock.Close()
		return lockedHost{}, err
	}
	tree, err := w.openHost()
	if err != nil {
		lock.Close()
		return lockedHost{}, err
	}
	return lockedHost{tree: tree, lock: lock}, nil
}

func lockFolder(ctx context.Context, home store.Home, folder string) (*protect.Lock, error) {
	lock, err := protect.OpenLock(home.LockDir(), folder)
	if err != nil {
		return nil, err
	}
	if err := lock.Acquire(ctx); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// readHost returns what the host has at each path of some changes.
func (w *Workspace) readHost(tree *worktree.Tree, changes []change) (map[string]file, error) {
	found := map[string]file{}
	for _, path := range pathsOf(changes) {
		err := tree.Look(path, func(entry manifest.Entry, content io.Reader) (err error) {
			found[path], err = w.scratch.add(entry, content)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
