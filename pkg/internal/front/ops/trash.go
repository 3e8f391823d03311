package ops

import (
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// TrashedItem is what a result says of something in the trash that is not a whole VM.
type TrashedItem struct {
	ID      string    `json:"id" desc:"Its id, for vm_recover and vm_purge. The part of a file's id before the dash stands for all that one call replaced."`
	Kind    string    `json:"kind" desc:"snapshot, state (what a revert replaced) or file (a host file that was replaced)."`
	Name    string    `json:"name" desc:"VM@SNAPSHOT, the VM that was reverted, or the file's path."`
	Host    string    `json:"host,omitempty" desc:"The host that has it, in a fleet."`
	Bytes   int64     `json:"bytes" desc:"Host space that only it takes."`
	Deleted time.Time `json:"deleted" desc:"When it went to the trash."`
	Expires time.Time `json:"expires" desc:"When it will be purged."`
}

// trashed is an item of the trash, or some of its files.
type trashed struct {
	store.Item
	// vm is the VM of a snapshot or a state, which may be in the trash itself.
	vm    *store.VM
	files []store.ReplacedFile
}

// owner is that of the VM. Host files are a person's.
func (t trashed) owner() string {
	if t.vm == nil {
		return ""
	}
	return t.vm.Owner
}

func (t trashed) describe(c *call) (items []TrashedItem) {
	item := TrashedItem{ID: t.ID, Kind: string(t.Kind), Deleted: t.Deleted, Expires: t.Deleted.Add(c.Host.Settings.TrashRetention)}
	if t.vm != nil {
		item.Name, item.Bytes = t.vm.Name, hostfs.Exclusive(t.Content())
		if t.Kind == store.DeletedSnapshot {
			item.Name += "@" + t.Name
		}
		return []TrashedItem{item}
	}
	for _, file := range t.files {
		item.ID, item.Kind, item.Name, item.Bytes = file.ID, "file", file.HostPath, file.Bytes
		items = append(items, item)
	}
	return items
}

func visibleTrash(c *call) []store.Trashed {
	return slices.DeleteFunc(c.Host.Home.Trashed(), func(t store.Trashed) bool { return !c.Scope.Sees(t.Name, t.Owner) })
}

func findTrashed(c *call, name string) (store.Trashed, error) {
	return store.FindTrashed(visibleTrash(c), name)
}

// pinTrash binds a call's approval to something in the trash.
func pinTrash(c *call, id string) { c.Pins.Pin(op.TrashTarget, id, id) }

// visibleItems lists the items that the caller may know of, the latest first.
func visibleItems(c *call) (visible []trashed) {
	items := c.Host.Home.Items()
	if len(items) == 0 {
		return nil
	}
	vms := map[string]*store.VM{}
	for _, v := range visibleVMs(c) {
		vms[v.ID] = v
	}
	for _, t := range visibleTrash(c) {
		vms[t.ID] = t.VM
	}
	for _, item := range items {
		if v := vms[item.VMID]; v != nil {
			visible = append(visible, trashed{Item: item, vm: v})
		} else if item.Kind == store.ReplacedFiles && c.Scope.SeesPath(item.Name) {
			visible = append(visible, trashed{Item: item, files: item.Files()})
		}
	}
	return visible
}

// findItem returns the item, or the one file, that has an id.
func findItem(c *call, id string) (trashed, bool) {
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
	return trashed{}, false
}

// liveVM returns the VM of a snapshot or a state, unless that is in the trash too.
func (t trashed) liveVM(c *call) (*store.VM, error) {
	v, err := pinnedVM(c, t.vm.Name, t.VMID)
	if errdefs.Is(err, api.CodeNotFound) {
		return nil, errdefs.New(api.CodeWrongState, "it belongs to %s, which is in the trash too", t.vm.Name).
			WithHint("First bring that back with `mirage recover %s` (vm_recover).", t.VMID)
	}
	return v, err
}
