package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ItemKind says what an Item holds.
type ItemKind string

// The kinds.
const (
	// DeletedSnapshot is a snapshot that was deleted.
	DeletedSnapshot ItemKind = "snapshot"
	// ReplacedState is the disk and memory that a VM had before a revert.
	ReplacedState ItemKind = "state"
	// DeletedVolume is a volume that was deleted.
	DeletedVolume ItemKind = "volume"
	// ReplacedFiles are the host files that one call overwrote.
	ReplacedFiles ItemKind = "files"
	// KeptChanges are what a guest changed in a workspace, kept for a person to review.
	KeptChanges ItemKind = "changes"
	// AppliedChanges are what it takes to undo one apply.
	AppliedChanges ItemKind = "applied"
)

// Item is something in the trash that is not a whole VM.
type Item struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Kind    ItemKind  `json:"kind"`
	Deleted time.Time `json:"deleted"`
	// Name is a snapshot's or a volume's name, or the host folder that files or changes belong to.
	Name string `json:"name,omitempty"`
	// VMID is the VM that a snapshot or a state belongs to.
	VMID string `json:"vm_id,omitempty"`
	// Source is set for changes. For a volume it has the id and the owner.
	Source ChangeSource `json:"source,omitzero"`

	home Home
}

// ChangeSource says where the changes in an item came from.
type ChangeSource struct {
	// ID is that of the VM or of the kept changes. The item outlives it.
	ID string `json:"id"`
	// Snapshot is the id of the VM's snapshot that had them, if one did.
	Snapshot string `json:"snapshot,omitempty"`
	// VM and Owner are the name and the owner that the VM had.
	VM    string `json:"vm"`
	Owner string `json:"owner,omitempty"`
	// Digest stands for kept changes.
	Digest string `json:"digest,omitempty"`
}

// Dir returns the item's folder.
func (i Item) Dir() string { return i.home.path(itemsDir, i.ID) }

// Content returns the folder of the bundle, or of the tree of files.
func (i Item) Content() string { return filepath.Join(i.Dir(), itemContentDir) }

// addItem commits an item, whose content is the folder that fill has put together.
func (h Home) addItem(item Item, fill func(content *Stage) error) (Item, error) {
	item, stage, err := h.stageItem(item, fill)
	if err != nil {
		return Item{}, err
	}
	defer stage.Discard()
	if err := os.MkdirAll(h.ItemsDir(), 0o700); err != nil {
		return Item{}, err
	}
	if err := stage.moveTo(item.Dir()); err != nil {
		return Item{}, err
	}
	return item, nil
}

// stageItem gives an item its id, and puts its folder together.
func (h Home) stageItem(item Item, fill func(content *Stage) error) (_ Item, _ *Stage, err error) {
	item.Format = format
	item.ID = vm.NewID()
	item.Deleted = time.Now().UTC()
	item.home = h
	stage, err := h.Stage()
	if err != nil {
		return Item{}, nil, err
	}
	defer func() {
		if err != nil {
			stage.Discard()
		}
	}()

	content := &Stage{Dir: stage.Path(itemContentDir)}
	if err := os.Mkdir(content.Dir, 0o700); err != nil {
		return Item{}, nil, err
	}
	if err := fill(content); err != nil {
		return Item{}, nil, err
	}
	if err := hostfs.WriteJSON(stage.Path(itemFile), item); err != nil {
		return Item{}, nil, err
	}
	return item, stage, nil
}

// Items lists the items in the trash, the latest first.
func (h Home) Items() []Item {
	var items []Item
	for _, id := range entries(h.path(itemsDir)) {
		if item, err := h.readItem(id); err == nil {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return b.Deleted.Compare(a.Deleted) })
	return items
}

func (h Home) readItem(id string) (Item, error) {
	item, err := hostfs.ReadJSON[Item](h.path(itemsDir, id, itemFile), format)
	if err != nil {
		return Item{}, err
	}
	item.ID = id
	item.home = h
	_, err = os.Stat(item.Content())
	return item, err
}

// Items lists the VM's snapshots and states that are in the trash, the latest first.
func (v *VM) Items() []Item {
	return slices.DeleteFunc(v.home.Items(), func(item Item) bool { return item.VMID != v.ID })
}

// HasChanges reports whether it has the changes of a workspace, to be applied or undone.
func (i Item) HasChanges() bool { return i.Kind == KeptChanges || i.Kind == AppliedChanges }

// Expires returns when a sweep deletes the item. Changes were never deleted by anyone, so they
// stay for a while even where the trash is turned off.
func (i Item) Expires(retention time.Duration) time.Time {
	if i.HasChanges() {
		retention = max(retention, time.Hour)
	}
	return i.Deleted.Add(retention)
}

// Purge deletes the item for good.
func (i Item) Purge(context.Context) error { return i.home.purgeFolder(i.Dir()) }

// Bundle reads the content of a snapshot or a state.
func (i Item) Bundle() (Frozen, error) {
	frozen := readFrozen(i.Content())
	frozen.Name = i.Name
	return frozen, frozen.Err
}

// TrashSnapshot moves a snapshot, readable or not, to the trash.
func (v *VM) TrashSnapshot(ctx context.Context, snapshot Frozen) (item Item, err error) {
	err = v.Snapshots().removeWith(ctx, snapshot.Name, func(Frozen) error {
		if err := snapshot.CheckUnchanged(); err != nil {
			return err
		}
		// It is linked and then removed, so a crash can leave two copies but cannot lose it.
		deleted := Item{Kind: DeletedSnapshot, Name: snapshot.Name, VMID: v.ID}
		item, err = v.home.addItem(deleted, func(content *Stage) error { return linkAll(snapshot.Dir, content) })
		if err != nil {
			return err
		}
		return v.home.deleteFolder(snapshot.Dir)
	})
	return item, err
}

// linkAll hard-links every file of a folder into a stage, whether or not a record names it.
func linkAll(dir string, stage *Stage) error {
	for _, file := range entries(dir) {
		if err := os.Link(filepath.Join(dir, file), stage.Path(file)); err != nil {
			return err
		}
	}
	return hostfs.Sync(stage.Dir)
}

// TrashState puts a claimed VM's disk, memory and volumes, as they are now, in the trash. The
// VM keeps them too. The caller is within WithVolumesLock.
func (v *VM) TrashState() (Item, error) {
	if err := v.Freeze(); err != nil {
		return Item{}, err
	}
	replaced := Item{Kind: ReplacedState, Name: "before-revert", VMID: v.ID}
	return v.home.addItem(replaced, func(content *Stage) error {
		state, err := v.linkWithVolumes(content.Dir)
		if err != nil {
			return err
		}
		_, err = content.freeze(Frozen{Bundle: state})
		return err
	})
}

// RecoverSnapshot makes a snapshot of an item, which leaves the trash.
func (v *VM) RecoverSnapshot(ctx context.Context, item Item, name string) (Frozen, error) {
	snapshots := v.Snapshots()
	err := snapshots.withLock(ctx, func() error {
		if err := snapshots.CheckFree(name); err != nil {
			return errdefs.From(err).WithHint("Give it another name with --name (new_name).")
		}
		return hostfs.Rename(item.Content(), snapshots.path(name))
	})
	if err != nil {
		return Frozen{}, err
	}
	_ = item.Purge(ctx) // only its record is left, which a sweep finds
	return snapshots.Get(name)
}

// oldItems finds the items that are past their time, and those that a crash left
// behind when their content had been recovered.
func (h Home) oldItems(retention time.Duration) (garbage []Garbage) {
	for _, id := range entries(h.ItemsDir()) {
		dir := h.path(itemsDir, id)
		item, err := h.readItem(id)
		switch {
		case errors.Is(err, os.ErrNotExist):
			garbage = append(garbage, Garbage{Kind: "unfinished work", Path: dir})
		case err == nil && time.Now().After(item.Expires(retention)):
			garbage = append(garbage, Garbage{Kind: "item past its time in the trash", Path: dir, clear: item.Purge})
		}
	}
	return garbage
}
