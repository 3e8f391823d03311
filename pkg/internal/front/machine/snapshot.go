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

// MaxSnapshots is how many snapshots one VM can have, besides its checkpoints.
const MaxSnapshots = 1000

// Snapshot keeps the VM as it is now, and returns how long that paused it. An
// empty name becomes snap-N.
func (s *Service) Snapshot(ctx context.Context, v *store.VM, name string) (store.Frozen, time.Duration, error) {
	snapshots := v.Snapshots()
	count := v.CountOwnSnapshots()
	if err := CheckCanSnapshot(v, count, name); err != nil {
		return store.Frozen{}, 0, err
	}
	copied, err := s.Copy(ctx, v)
	if err != nil {
		return store.Frozen{}, 0, err
	}
	defer copied.Discard()
	// A made-up name can be taken, as after a deletion. Then the next number is tried.
	for number := count + 1; ; number++ {
		wanted := store.Frozen{Name: cmp.Or(name, "snap-"+strconv.Itoa(number)), Bundle: copied.Bundle}
		snapshot, err := snapshots.Put(ctx, copied.Stage, wanted, false)
		if name != "" || !errdefs.Is(err, api.CodeAlreadyExists) {
			copied.PurgeIfFailed(err)
			return snapshot, copied.Pause, err
		}
	}
}

// CheckCanSnapshot refuses a snapshot of a VM that has count already, before work is spent on it.
func CheckCanSnapshot(v *store.VM, count int, name string) error {
	switch {
	case v.Err != nil:
		return brokenError(v)
	case v.Role != store.Kept:
		return errdefs.New(api.CodeWrongState, "%s ends with its command, and its snapshots would too", v.Name).
			WithHint("%s", InsteadOfSnapshots(v))
	case count >= MaxSnapshots:
		return errdefs.New(api.CodeLimitExceeded, "%s has %d snapshots, which is the most", v.Name, count).
			WithHint("Delete some with `mirage snapshots rm` (snapshot_delete).")
	case name != "":
		if err := v.CheckSnapshotName(name); err != nil {
			return err
		}
		return v.Snapshots().CheckFree(name)
	}
	return nil
}

// FindSnapshot returns a snapshot by name. For "" it returns the latest one, or with
// withMemory the latest that has a memory. A memory to start from is a checkpoint only if the
// user has taken none, since nobody chose the moment of a checkpoint.
func FindSnapshot(v *store.VM, name string, withMemory bool) (store.Frozen, error) {
	if name != "" {
		return v.Snapshots().Get(name)
	}
	usable := slices.DeleteFunc(v.Snapshots().List(), func(snapshot store.Frozen) bool {
		return snapshot.Err != nil || withMemory && snapshot.Memory == nil
	})
	for _, snapshot := range slices.Backward(usable) {
		if !withMemory || !snapshot.IsCheckpoint() {
			return snapshot, nil
		}
	}
	if len(usable) > 0 {
		return usable[len(usable)-1], nil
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
func (s *Service) RemoveSnapshot(
	ctx context.Context, v *store.VM, snapshot store.Frozen, purge bool,
) (store.Item, error) {
	defer s.AfterRemove()
	if purge {
		return store.Item{}, v.Snapshots().RemoveEntry(ctx, snapshot)
	}
	item, err := v.TrashSnapshot(ctx, snapshot)
	if errdefs.Is(err, api.CodeNoSpace) {
		return item, errdefs.From(err).
			WithHint("The trash needs a little room. To delete it for good, pass --purge (purge).")
	}
	return item, err
}

// InsteadOfSnapshots is the hint for the VM of a run, which has none.
func InsteadOfSnapshots(v *store.VM) string {
	return "Keep a copy with `mirage clone " + v.Name + " NAME` (vm_clone), which can have snapshots. " +
		"Or leave this VM as it is, and try things in forks of it: `mirage run " + v.Name + "` (vm_run)."
}
