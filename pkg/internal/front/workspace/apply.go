package workspace

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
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
	host, found, err := w.lockAndRead(ctx, changes.list)
	if err != nil {
		return Outcome{}, err
	}
	defer host.close()
	admitted, skipped, err := w.admit(ctx, changes.list, found, options.Writable)
	if err != nil {
		return Outcome{}, err
	}
	m := &merger{scratch: w.scratch, found: found, force: options.Force, sides: sides{
		ours:   "the host",
		theirs: "the guest",
		advice: "Make those files agree on one side, name only the other paths, or take the guest's " +
			"lines with --force (force). After a rename on the host, `mirage sync` (vm_sync) may settle it.",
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
	t := transaction{workspace: w, tree: host.tree, options: options, steps: m.steps, baseSteps: unpaired(admitted)}
	outcome.UndoID, err = t.run(ctx)
	return outcome, err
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
	lock, err := protect.TakeLock(ctx, w.Home.LockDir(), w.Record.Host)
	if err != nil {
		return lockedHost{}, err
	}
	// The lock may have been that of an apply which has just been killed.
	if _, err := settleJournalsOf(ctx, w.Home, w.Record.Host); err != nil {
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

// lockAndRead locks the host's folder, and returns what it has at each path of some changes.
func (w *Workspace) lockAndRead(ctx context.Context, changes []change) (lockedHost, map[string]file, error) {
	host, err := w.lockHost(ctx)
	if err != nil {
		return lockedHost{}, nil, err
	}
	found := make(map[string]file, len(changes))
	for _, path := range pathsOf(changes) {
		err := host.tree.Look(path, func(entry manifest.Entry, content io.Reader) (err error) {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			found[path], err = w.scratch.add(entry, content)
			return err
		})
		if err != nil {
			host.close()
			return lockedHost{}, nil, err
		}
	}
	return host, found, nil
}
