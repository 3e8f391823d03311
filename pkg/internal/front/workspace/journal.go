package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/filetree/worktree"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// An apply goes through these steps:
//
//  1. It commits a journal, with the changes that would take it back.
//  2. It edits the host's folder.
//  3. It moves the VM's base, and deletes the journal's pendingFile. The first of these that
//     happens is the point after which the apply counts as done.
//  4. It clears the edit's work folder, and moves the journal to the trash, for an undo.
//
// If it fails or is killed before step 3, the edit is rolled back. Otherwise step 4 is completed.
const (
	// baseStepsFile has the changes that would take the base back.
	baseStepsFile = "base.list"
	pendingFile   = "pending"
)

// transaction writes the steps of a merge to the host's folder.
type transaction struct {
	workspace *Workspace
	tree      *worktree.Tree
	options   ApplyOptions
	// steps change the folder, and baseSteps the base. Both are in order of path.
	steps, baseSteps []change
	// undoes is the id of the apply that this takes back whole.
	undoes string
}

// run returns the id of the item with which the transaction can be undone, if it wrote anything.
func (t transaction) run(ctx context.Context) (undoID string, err error) {
	w := t.workspace
	record := storedRecord{Workspace: w.Record, Undoes: t.undoes}
	moveBase := func() error { return nil }
	if t.options.VM != nil && len(t.baseSteps) > 0 {
		staged, err := w.stageBase(w.base.movedBy(t.baseSteps))
		if err != nil {
			return "", err
		}
		record.NewBase = staged.record.Base
		moveBase = func() error { return w.commitBase(t.options.VM, staged) }
	}
	if len(t.steps) == 0 {
		if err := moveBase(); err != nil {
			return "", err
		}
		return "", purgeUndone(w.Home, record)
	}

	journal, err := t.begin(record)
	if err != nil {
		return "", err
	}
	err = t.edit(ctx, journal.ID)
	if err == nil {
		err = moveBase()
	}
	if err == nil {
		err = os.Remove(filepath.Join(journal.Content(), pendingFile))
	}
	settled, settleErr := settle(w.Home, journal)
	if settleErr == nil && errdefs.Is(err, api.CodeNoSpace) && !settled.isDone {
		return "", errdefs.From(err).WithHint("Nothing was changed. Free some space on that disk, and call again.")
	}
	if !settled.isDone || settleErr != nil {
		return "", errors.Join(err, settleErr)
	}
	return journal.ID, nil
}

func (t transaction) begin(record storedRecord) (store.Journal, error) {
	w := t.workspace
	item := store.Item{Name: w.Record.Host, Source: t.options.Source}
	if t.options.VM != nil {
		record.VMID = t.options.VM.ID
	}
	return w.Home.BeginJournal(item, func(dir string) error {
		if err := w.packs.writeChanges(filepath.Join(dir, changesFile), t.steps, change.reversed); err != nil {
			return err
		}
		if err := w.packs.writeChanges(filepath.Join(dir, baseStepsFile), t.baseSteps, change.reversed); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, pendingFile), nil, 0o600); err != nil {
			return err
		}
		return finishStoring(dir, record)
	})
}

func (t transaction) edit(ctx context.Context, id string) error {
	edit, err := t.tree.BeginEdit(id)
	if err != nil {
		return err
	}
	defer edit.Close()
	for _, step := range t.steps {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		content, err := step.new.open()
		if err != nil {
			return err
		}
		if err := edit.Add(worktree.Step{Old: step.old.Version, New: step.new.Entry}, content); err != nil {
			return err
		}
	}
	return edit.Commit()
}

// settlement is what became of a journal's edit.
type settlement struct {
	isDone bool
	// isHalfDone says that it could not be rolled back, and that its journal is in the trash.
	isHalfDone bool
	// setAside are the names that originals have got, because their own were in use.
	setAside []string
}

// settle completes an apply or takes it back, going only by what is on the disk. So the code that
// runs after a kill also runs after every apply. The caller holds the folder's lock.
func settle(home store.Home, journal store.Journal) (settled settlement, err error) {
	defer journal.Release()
	record, err := readRecord(journal.Content())
	if err != nil {
		return settled, err
	}
	settled.isDone = hasReachedCommit(home, journal, record)
	settled.setAside, err = settleEdit(journal, settled.isDone)
	if errors.Is(err, errWorkFolderLost) {
		settled.isHalfDone = true
		return settled, journal.Keep()
	}
	if err != nil {
		return settled, err
	}
	if !settled.isDone {
		return settled, journal.Discard()
	}
	if err := purgeUndone(home, record); err != nil {
		return settled, err
	}
	return settled, journal.Keep()
}

func hasReachedCommit(home store.Home, journal store.Journal, record storedRecord) bool {
	if _, err := os.Lstat(filepath.Join(journal.Content(), pendingFile)); errors.Is(err, fs.ErrNotExist) {
		return true
	}
	if record.NewBase == "" {
		return false
	}
	v, err := home.ByID(record.VMID)
	return err == nil && v.Workspace != nil && v.Workspace.Base == record.NewBase
}

// errWorkFolderLost says that an edit can no longer be rolled back, as after a `git clean`. The
// journal then has the only copy of what was overwritten.
var errWorkFolderLost = errors.New("the work folder has been deleted")

func settleEdit(journal store.Journal, isDone bool) (setAside []string, err error) {
	// A folder that is missing may be on a disk that comes back, so its journal waits.
	tree, err := worktree.Open(journal.Name, nil)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	edit, err := tree.ResumeEdit(journal.ID)
	if errors.Is(err, fs.ErrNotExist) {
		if isDone {
			return nil, nil
		}
		return nil, checkUntouched(tree, journal)
	}
	if err != nil {
		return nil, err
	}
	defer edit.Close()
	if isDone {
		return nil, edit.Finish()
	}

	steps, err := readSteps(journal)
	if err != nil {
		return nil, err
	}
	return edit.Rollback(steps)
}

// checkUntouched is for an unfinished edit without a work folder. Mostly it had not begun.
func checkUntouched(tree *worktree.Tree, journal store.Journal) error {
	steps, err := readSteps(journal)
	if err != nil {
		return err
	}
	for _, step := range steps {
		present, err := tree.Hash(step.New.Path)
		if err != nil {
			return err
		}
		isMissing := present.Kind == manifest.Absent && step.Old.Kind != manifest.Absent
		if isMissing || present.Version == step.New.Version {
			return errWorkFolderLost
		}
	}
	return nil
}

// readSteps returns the steps of a journal's edit.
func readSteps(journal store.Journal) ([]worktree.Step, error) {
	var packs packSet
	defer packs.close()
	undo, err := packs.readChanges(filepath.Join(journal.Content(), changesFile))
	if err != nil {
		return nil, err
	}
	steps := make([]worktree.Step, len(undo))
	for i, c := range undo {
		steps[i] = worktree.Step{Old: c.new.Version, New: c.old.Entry}
	}
	return steps, nil
}

func purgeUndone(home store.Home, record storedRecord) error {
	if record.Undoes == "" {
		return nil
	}
	for _, item := range home.Items() {
		if item.ID == record.Undoes {
			return item.Purge(context.Background())
		}
	}
	return nil
}
