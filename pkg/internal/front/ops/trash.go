package ops

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// trashItem is an item of the trash that is not a whole VM, or some of an item's files.
type trashItem struct {
	store.Item
	// vm is the VM of a snapshot or a state, which may be in the trash itself. It is nil for
	// host files, changes and volumes.
	vm    *store.VM
	files []store.ReplacedFile
}

// owner is that of the VM. Host files are a person's.
func (t trashItem) owner() string {
	if t.vm == nil {
		return t.Source.Owner
	}
	return t.vm.Owner
}

// describe returns one entry for a snapshot, a state, a volume or changes, and one for each host file.
func (t trashItem) describe(c *Call, forecast *store.Forecast) []api.TrashedItem {
	entry := api.TrashedItem{
		ID:      t.ID,
		Kind:    string(t.Kind),
		Deleted: t.Deleted,
		Expires: t.Expires(c.Settings.TrashRetention),
	}
	if t.vm != nil {
		entry.Name = t.vm.Name
		if t.Kind == store.DeletedSnapshot {
			entry.Name += "@" + t.Name
		}
		entry.Bytes = forecast.OfFolders(t.Dir())
		return []api.TrashedItem{entry}
	}
	if t.Kind == store.DeletedVolume {
		entry.Name = t.Name
		entry.Bytes = forecast.OfFolders(t.Dir())
		return []api.TrashedItem{entry}
	}
	if t.HasChanges() {
		entry.Name = t.Source.VM
		if c.Scope.SeesPath(t.Name) {
			entry.Name += " in " + t.Name
		}
		entry.Bytes = forecast.OfFolders(t.Dir())
		return []api.TrashedItem{entry}
	}
	var entries []api.TrashedItem
	for _, file := range t.files {
		entry.ID = file.ID
		entry.Kind = "file"
		entry.Name = file.HostPath
		entry.Bytes = file.Bytes
		entries = append(entries, entry)
	}
	return entries
}

// visibleTrash lists the deleted VMs that the caller may know of.
func visibleTrash(c *Call) []store.Trashed {
	return slices.DeleteFunc(c.Home.Trashed(), func(t store.Trashed) bool {
		return !c.Scope.Sees(t.Name, t.Owner)
	})
}

// visibleItems lists the items that the caller may know of, the latest first.
func visibleItems(c *Call) []trashItem {
	items := c.Home.Items()
	if len(items) == 0 {
		return nil
	}
	vmsByID := map[string]*store.VM{}
	for _, v := range c.VisibleVMs() {
		vmsByID[v.ID] = v
	}
	for _, t := range visibleTrash(c) {
		vmsByID[t.ID] = t.VM
	}
	var visible []trashItem
	for _, item := range items {
		v := vmsByID[item.VMID]
		switch {
		case item.HasChanges():
			if c.Scope.Sees(item.Source.VM, item.Source.Owner) {
				visible = append(visible, trashItem{Item: item})
			}
		case item.Kind == store.DeletedVolume:
			if c.Scope.SeesVolume(item.Source.Owner) {
				visible = append(visible, trashItem{Item: item})
			}
		case v != nil:
			visible = append(visible, trashItem{Item: item, vm: v})
		case item.Kind == store.ReplacedFiles && c.Scope.ReadsPath(item.Name):
			visible = append(visible, trashItem{Item: item, files: item.Files()})
		}
	}
	return visible
}

// findItem returns the item, or the one file, that has an id.
func findItem(c *Call, id string) (trashItem, bool) {
	itemID, _, isFile := strings.Cut(id, "-")
	for _, t := range visibleItems(c) {
		if len(itemID) < store.MinIDPrefix || !strings.HasPrefix(t.ID, itemID) {
			continue
		}
		if !isFile {
			return t, true
		}
		t.files = slices.DeleteFunc(t.files, func(file store.ReplacedFile) bool { return file.ID != id })
		return t, len(t.files) > 0
	}
	return trashItem{}, false
}

// findDeletedVolume returns the latest volume in the trash that had a name.
func findDeletedVolume(c *Call, name string) (trashItem, bool) {
	for _, t := range visibleItems(c) {
		if t.Kind == store.DeletedVolume && strings.EqualFold(t.Name, name) {
			return t, true
		}
	}
	return trashItem{}, false
}

// needTrash binds a call's approval to something in the trash.
func needTrash(needs *op.Needs, id string) { needs.AddTarget(op.TrashTarget, id, id) }
