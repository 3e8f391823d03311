package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// SetWorkspace commits a workspace, or none. paths are its files, wherever they are in the
// home. The caller has the VM's turn, or is the holder of a scratch VM.
func (v *VM) SetWorkspace(workspace *vm.Workspace, paths ...string) error {
	var before []string
	err := v.update(func(r *Record) error {
		if err := v.CheckTurn(); err != nil {
			return err
		}
		for _, path := range paths {
			if err := ignoreExist(os.Link(path, v.Path(filepath.Base(path)))); err != nil {
				return err
			}
		}
		before = r.Workspace.Files()
		r.Workspace = workspace
		return nil
	})
	if err != nil {
		return err
	}
	for _, name := range before {
		if !slices.Contains(workspace.Files(), name) {
			_ = os.Remove(v.Path(name)) // RemoveUnusedFiles finds one that stays.
		}
	}
	return nil
}

// AddChanges commits an item of the kind KeptChanges, whose files fill writes to a folder.
func (h Home) AddChanges(item Item, fill func(dir string) error) (Item, error) {
	item.Kind = KeptChanges
	return h.addItem(item, func(content *Stage) error { return fill(content.Dir) })
}

// Renew gives the item its full time in the trash again.
func (i Item) Renew() error {
	i.Deleted = time.Now().UTC()
	return hostfs.RewriteJSON(filepath.Join(i.Dir(), itemFile), i)
}

// Journal is the record of an apply that is under way. It is an Item of the kind
// AppliedChanges that is not in the trash yet. Its holder has a lock on it, so one that is
// not locked was left by a process that died.
type Journal struct {
	Item
	stage *Stage
}

// Content returns the folder of the journal's files.
func (j Journal) Content() string { return j.stage.Path(itemContentDir) }

// BeginJournal commits a journal, whose files fill writes to a folder.
func (h Home) BeginJournal(item Item, fill func(dir string) error) (Journal, error) {
	item.Kind = AppliedChanges
	item, stage, err := h.stageItem(item, func(content *Stage) error { return fill(content.Dir) })
	if err != nil {
		return Journal{}, err
	}
	// Both folders are made now, since the disk may be full by the time that the journal ends.
	dir := h.path(journalsDir, item.ID)
	for _, parent := range []string{filepath.Dir(dir), h.ItemsDir()} {
		if err := os.MkdirAll(parent, 0o700); err != nil {
			stage.Discard()
			return Journal{}, err
		}
	}
	if err := hostfs.Rename(stage.Dir, dir); err != nil {
		stage.Discard()
		return Journal{}, err
	}
	stage.Dir = dir
	return Journal{Item: item, stage: stage}, nil
}

// journals reads the item of each journal.
func (h Home) journals() (items []Item) {
	for _, dir := range h.foldersIn(journalsDir) {
		if item, err := hostfs.ReadJSON[Item](filepath.Join(dir, itemFile), format); err == nil {
			item.home = h
			items = append(items, item)
		}
	}
	return items
}

// JournalFolders returns the host folder of each journal that no living process holds.
func (h Home) JournalFolders() (folders []string) {
	for _, item := range h.journals() {
		if !hostfs.Held(h.path(journalsDir, item.ID)) {
			folders = append(folders, item.Name)
		}
	}
	return folders
}

// AbandonedJournals locks and returns the journals of a host folder. The caller holds that
// folder's lock, so whoever began them has died, or has given up.
func (h Home) AbandonedJournals(ctx context.Context, folder string) (journals []Journal) {
	for _, item := range h.journals() {
		if item.Name != folder {
			continue
		}
		dir := h.path(journalsDir, item.ID)
		if lock, err := hostfs.LockDir(ctx, dir); err == nil {
			journals = append(journals, Journal{Item: item, stage: &Stage{Dir: dir, home: h, lock: lock}})
		}
	}
	return journals
}

// Keep moves the journal of an apply that is complete to the trash, where an undo finds it.
func (j Journal) Keep() error { return j.stage.moveTo(j.Dir()) }

// Discard deletes the journal.
func (j Journal) Discard() error {
	defer j.Release()
	return j.home.deleteFolder(j.stage.Dir)
}

// Release leaves the journal for a later command.
func (j Journal) Release() { _ = j.stage.lock.Close() }
