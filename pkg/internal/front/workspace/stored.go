package workspace

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// The files of an item of the trash that has changes.
const (
	recordFile   = "workspace.json"
	changesFile  = "changes.list"
	recordFormat = 1
)

// storedRecord is the content of recordFile.
type storedRecord struct {
	Format    int          `json:"format"`
	Workspace vm.Workspace `json:"workspace"`
	// The rest belongs to an apply. VMID is the VM whose base it moves to NewBase, and Undoes is
	// the id of the apply that it takes back.
	VMID    string `json:"vm_id,omitempty"`
	NewBase string `json:"new_base,omitempty"`
	Undoes  string `json:"undoes,omitempty"`
}

func readRecord(dir string) (storedRecord, error) {
	return hostfs.ReadJSON[storedRecord](filepath.Join(dir, recordFile), recordFormat)
}

// finishStoring writes the record, and makes all the files in dir durable.
func finishStoring(dir string, record storedRecord) error {
	record.Format = recordFormat
	// The changes have their own content, and need no base.
	record.Workspace.Base = ""
	record.Workspace.Packs = nil
	if err := hostfs.WriteJSON(filepath.Join(dir, recordFile), record); err != nil {
		return err
	}
	return syncFiles(dir)
}

// Stored says what the changes in an item of the trash belong to.
type Stored struct {
	Workspace vm.Workspace
	// VMID is the VM whose base an apply has moved, if any.
	VMID string
}

// ReadStored reads an item of the kind KeptChanges or AppliedChanges.
func ReadStored(item store.Item) (Stored, error) {
	record, err := readRecord(item.Content())
	return Stored{Workspace: record.Workspace, VMID: record.VMID}, err
}

// StoredChanges returns the changes in an item at some paths. For an apply, they are those
// that take it back.
func (w *Workspace) StoredChanges(item store.Item, paths Selection) (Changes, error) {
	changes, err := w.packs.readChanges(filepath.Join(item.Content(), changesFile))
	if err != nil {
		return Changes{}, err
	}
	if item.Kind == store.KeptChanges {
		// These are the changes that GuestChanges would not have fetched.
		changes = slices.DeleteFunc(changes, func(c change) bool {
			isOtherNewFile := c.old.Kind == manifest.Absent && !paths.has(c.new.Path)
			return isOtherNewFile || w.isLeftOut(c.new.Path)
		})
	}
	return selected(changes, paths)
}

// NotAppliedYet is for changes that never move on, as those of a run or a snapshot. It drops the
// ones that an earlier apply from that source has brought, whatever became of them since.
func (w *Workspace) NotAppliedYet(changes Changes, source store.ChangeSource) (Changes, error) {
	applied := map[string]bool{}
	for _, item := range w.Home.Items() {
		if item.Kind != store.AppliedChanges || item.Source.ID != source.ID || item.Source.Snapshot != source.Snapshot {
			continue
		}
		steps, err := w.packs.readChanges(filepath.Join(item.Content(), baseStepsFile))
		if err != nil {
			return Changes{}, err
		}
		for _, path := range pathsOf(steps) {
			applied[path] = true
		}
	}
	left := slices.DeleteFunc(slices.Clone(changes.list), func(c change) bool { return applied[c.new.Path] })
	if count := changes.Len() - len(left); count > 0 {
		const format = "%d of these changes were applied before. To apply one again, name its path."
		changes.Notices = append(changes.Notices, fmt.Sprintf(format, count))
	}
	changes.list = left
	return changes, nil
}

// Keep stores changes, so that they can be read and applied without their VM. If the same
// ones of that VM are there already, it returns those.
func (w *Workspace) Keep(changes Changes, v *store.VM) (store.Item, error) {
	source := store.ChangeSource{ID: v.ID, VM: v.Name, Owner: v.Owner, Digest: changes.Digest()}
	for _, item := range w.Home.Items() {
		if item.Kind == store.KeptChanges && item.Source == source {
			return item, item.Renew()
		}
	}
	return w.Home.AddChanges(store.Item{Name: w.Record.Host, Source: source}, func(dir string) error {
		asItIs := func(c change) change { return c }
		if err := w.packs.writeChanges(filepath.Join(dir, changesFile), unpaired(changes.list), asItIs); err != nil {
			return err
		}
		return finishStoring(dir, storedRecord{Workspace: w.Record})
	})
}

// writeChanges stores what turn makes of each change, with the content of both sides.
func (s *packSet) writeChanges(path string, changes []change, turn func(change) change) error {
	l := list{files: make([]file, 0, 2*len(changes))}
	for _, c := range changes {
		c = turn(c)
		l.files = append(l.files, c.old, c.new)
	}
	return s.writeList(path, &l)
}

func (s *packSet) readChanges(path string) ([]change, error) {
	l, err := s.readList(path)
	if err != nil {
		return nil, err
	}
	changes := make([]change, len(l.files)/2)
	for i := range changes {
		changes[i] = change{old: l.files[2*i], new: l.files[2*i+1]}
	}
	return changes, nil
}
