package machine

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// MaxSnapshots is how many snapshots one VM can have.
const MaxSnapshots = 1000

// Snapshot keeps the VM as it is now, and returns how long that paused it. An
// empty name becomes snap-N.
func (h *Host) Snapshot(ctx context.Context, v *store.VM, name string) (_ store.Frozen, pause time.Duration, err error) {
	shelf := v.Snapshots()
	taken := len(shelf.Names())
	switch {
	case v.Err != nil:
		return store.Frozen{}, 0, broken(v)
	case v.Role != store.Kept:
		return store.Frozen{}, 0, errdefs.New(api.CodeWrongState, "%s ends with its command, and its snapshots would too", v.Name).
			WithHint("Keep a copy with `mirage clone %s NAME` (vm_clone).", v.Name)
	case taken >= MaxSnapshots:
		return store.Frozen{}, 0, errdefs.New(api.CodeLimitExceeded, "%s has %d snapshots, which is the most", v.Name, taken).
			WithHint("Delete some with `mirage snapshots rm` (snapshot_delete).")
	case name != "":
		if err := shelf.CheckFree(name); err != nil {
			return store.Frozen{}, 0, err
		}
	}
	copied, err := h.Copy(ctx, v)
	if err != nil {
		return store.Frozen{}, 0, err
	}
	defer copied.Discard()
	for n := taken + 1; ; n++ {
		snapshot := store.Frozen{Name: cmp.Or(name, "snap-"+strconv.Itoa(n)), Bundle: copied.Bundle}
		snapshot, err = shelf.Put(ctx, copied.Stage, snapshot, false)
		if name != "" || !errdefs.Is(err, api.CodeAlreadyExists) {
			return snapshot, copied.Pause, err
		}
	}
}

// FindSnapshot returns a snapshot by name, or for "" the latest, if need be the
// latest with a memory.
func FindSnapshot(v *store.VM, name string, withMemory bool) (store.Frozen, error) {
	if name != "" {
		return v.Snapshots().Get(name)
	}
	for _, snapshot := range slices.Backward(v.Snapshots().List()) {
		if snapshot.Err == nil && (snapshot.Memory != nil || !withMemory) {
			return snapshot, nil
		}
	}
	kind := "snapshot"
	if withMemory {
		kind = "snapshot that was taken while it ran"
	}
	return store.Frozen{}, errdefs.New(api.CodeNotFound, "%s has no %s", v.Name, kind).
		WithHint("Take one with `mirage snapshot %s` (vm_snapshot).", v.Name)
}

// RemoveSnapshot moves a snapshot to the trash, or with purge deletes it for good. The
// VM and all clones are unharmed.
func (h *Host) RemoveSnapshot(ctx context.Context, v *store.VM, snapshot store.Frozen, purge bool) (store.Item, error) {
	defer h.Spares.dropOrphans()
	if purge {
		return store.Item{}, v.Snapshots().RemoveEntry(ctx, snapshot)
	}
	item, err := v.TrashSnapshot(ctx, snapshot)
	if errdefs.Is(err, api.CodeNoSpace) {
		err = errdefs.From(err).WithHint("The trash needs a little room. To delete it for good, pass --purge (purge).")
	}
	return item, err
}
