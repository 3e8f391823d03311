package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// SnapshotSummary is what every result says of a snapshot.
type SnapshotSummary struct {
	Snapshot string    `json:"snapshot" desc:"The snapshot's name."`
	Created  time.Time `json:"created,omitzero" desc:"When it was taken."`
	Memory   bool      `json:"memory" desc:"Whether it holds the running processes as well as the disk."`
	Bytes    int64     `json:"bytes" desc:"Host space that deleting it would free."`
	Error    string    `json:"error,omitempty" desc:"Why it cannot be used, if it is damaged."`
}

func summarizeSnapshot(s store.Frozen) SnapshotSummary {
	summary := SnapshotSummary{Snapshot: s.Name, Created: s.Created, Memory: s.Memory != nil, Bytes: hostfs.Exclusive(s.Dir)}
	if s.Err != nil {
		summary.Error = s.Err.Error()
	}
	return summary
}

func snapshotsOf(v *store.VM) (list []SnapshotSummary) {
	for _, s := range v.Snapshots().List() {
		list = append(list, summarizeSnapshot(s))
	}
	return list
}

// SnapshotResult is the result of a call that acts on one snapshot.
type SnapshotResult struct {
	Name string `json:"name" desc:"The VM."`
	SnapshotSummary
	PauseMS float64  `json:"pause_ms,omitempty" desc:"How long the VM stood still."`
	TrashID string   `json:"trash_id,omitempty" desc:"Id with which vm_recover brings a deleted one back."`
	DryRun  bool     `json:"dry_run,omitempty" desc:"Whether nothing was changed."`
	Notices []string `json:"notices,omitempty" desc:"What is worth knowing, such as what the snapshot does not cover."`
}

// Snapshot is vm_snapshot.
var Snapshot = &def[SnapshotArgs, SnapshotResult]{
	Info: op.Info{
		Name: "vm_snapshot", Title: "Take a snapshot", Toolset: op.VM, Effect: op.Change,
		Description: "Keep a VM's present state under a name: its disk, and if it runs its memory too, from one brief pause. Take one before a risky " +
			"step, then go back with vm_revert. VM@SNAPSHOT is also a source for vm_run and vm_clone, which makes a prepared environment start " +
			"at once. Mounted host folders are not included. vm_info lists a VM's snapshots. Returns the snapshot's name.",
	},
	Resolve: func(_ context.Context, c *call, in *SnapshotArgs) (op.Needs, error) { return needVM(c, &in.Name) },
	Run: func(ctx context.Context, c *call, in SnapshotArgs) (SnapshotResult, error) {
		v, err := findVM(c, in.Name)
		if err != nil {
			return SnapshotResult{}, err
		}
		snapshot, pause, err := c.Host.Snapshot(ctx, v, in.Snapshot)
		if err != nil {
			return SnapshotResult{}, err
		}
		return SnapshotResult{Name: v.Name, SnapshotSummary: summarizeSnapshot(snapshot), PauseMS: float64(pause.Microseconds()) / 1000, Notices: append(unsynced(snapshot.Files), sharedFolders(v.Config)...)}, nil
	},
}

// unsynced speaks up when a disk was taken from a guest that had not flushed its caches.
func unsynced(files vm.Files) []string {
	if files.Unsynced {
		return []string{vm.UnsyncedSaveNotice}
	}
	return nil
}

// SnapshotArgs are the arguments of vm_snapshot.
type SnapshotArgs struct {
	Name     string `json:"name" desc:"The VM to snapshot, from vm_list." pattern:"name"`
	Snapshot string `json:"snapshot,omitempty" desc:"A new name for the snapshot, such as before-upgrade. Default: snap-N." pattern:"name"`
}

// findSnapshot finds a snapshot, whether or not it can be read.
func findSnapshot(c *call, name, snapshot string) (*store.VM, store.Frozen, error) {
	v, err := findVM(c, name)
	if err != nil {
		return nil, store.Frozen{}, err
	}
	frozen, err := v.Snapshots().Get(snapshot)
	if frozen.Name == "" {
		return nil, frozen, err
	}
	return v, frozen, pinSnapshot(c, frozen)
}

// needSnapshot resolves the VM of a call that acts on one of its snapshots.
func needSnapshot(c *call, name *string, snapshot string) (*store.VM, op.Needs, error) {
	v, needs, err := resolveVM(c, name)
	if err != nil {
		return nil, needs, err
	}
	// Run reports one that is missing, once the caller is known to be allowed.
	frozen, _ := v.Snapshots().Get(snapshot)
	frozen.Name = snapshot
	return v, needs, pinSnapshot(c, frozen)
}

// SnapshotList is snapshot_list.
var SnapshotList = &def[SnapshotListArgs, SnapshotListResult]{
	Info: op.Info{
		Name: "snapshot_list", Title: "List snapshots", Toolset: op.Manage, Effect: op.Read, Idempotent: true,
		Description: "List all of a VM's snapshots, oldest first, each with its time, whether it holds memory, and the space that deleting it would " +
			"free. vm_info shows only the latest. Use the names with vm_revert and snapshot_delete, or as VM@SNAPSHOT in vm_run and vm_clone.",
	},
	Resolve: func(_ context.Context, c *call, in *SnapshotListArgs) (op.Needs, error) { return needVM(c, &in.Name) },
	Run: func(_ context.Context, c *call, in SnapshotListArgs) (result SnapshotListResult, err error) {
		v, err := findVM(c, in.Name)
		if err != nil {
			return result, err
		}
		result.Name = v.Name
		result.Snapshots, result.NextCursor = Page(snapshotsOf(v), in.Paging, func(s SnapshotSummary) string {
			return s.Created.Format("20060102150405.000000000 ") + s.Snapshot
		})
		return result, nil
	},
}

// SnapshotListArgs are the arguments of snapshot_list.
type SnapshotListArgs struct {
	Name string `json:"name" desc:"The VM whose snapshots to list." pattern:"name"`
	Paging
}

// SnapshotListResult is the result of snapshot_list.
type SnapshotListResult struct {
	Name       string            `json:"name" desc:"The VM."`
	Snapshots  []SnapshotSummary `json:"snapshots" desc:"Its snapshots."`
	NextCursor string            `json:"next_cursor,omitempty" desc:"Present when there are more: pass it as cursor."`
}

// SnapshotRename is snapshot_rename.
var SnapshotRename = &def[SnapshotRenameArgs, SnapshotResult]{
	Info: op.Info{
		Name: "snapshot_rename", Title: "Rename a snapshot", Toolset: op.Manage, Effect: op.Change,
		Description: "Give one of a VM's snapshots another name, for example to mark a snap-N from vm_snapshot as worth keeping. Its content and " +
			"the clones made from it do not change. A name that is taken is refused. Returns the snapshot under its new name.",
	},
	Resolve: func(_ context.Context, c *call, in *SnapshotRenameArgs) (op.Needs, error) {
		_, needs, err := needSnapshot(c, &in.Name, in.Snapshot)
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in SnapshotRenameArgs) (SnapshotResult, error) {
		v, old, err := findSnapshot(c, in.Name, in.Snapshot)
		if err != nil {
			return SnapshotResult{}, err
		}
		if old.Err != nil {
			return SnapshotResult{}, old.Err
		}
		if err := v.Snapshots().Rename(ctx, old, in.NewName); err != nil {
			return SnapshotResult{}, err
		}
		snapshot, err := v.Snapshots().Get(in.NewName)
		return SnapshotResult{Name: v.Name, SnapshotSummary: summarizeSnapshot(snapshot)}, err
	},
}

// SnapshotRenameArgs are the arguments of snapshot_rename.
type SnapshotRenameArgs struct {
	Name     string `json:"name" desc:"The VM that has the snapshot to rename." pattern:"name"`
	Snapshot string `json:"snapshot" desc:"Its present name, from snapshot_list." pattern:"name"`
	NewName  string `json:"new_name" desc:"The name that it is to have." pattern:"name"`
}

// SnapshotDelete is snapshot_delete.
var SnapshotDelete = &def[SnapshotDeleteArgs, SnapshotResult]{
	Info: op.Info{
		Name: "snapshot_delete", Title: "Delete a snapshot", Toolset: op.Manage, Effect: op.Destroy, Idempotent: true,
		Description: "Move one snapshot to the trash, from which vm_recover brings it back. With purge it is gone for good, which frees the space that " +
			"nothing else uses. The VM, its other snapshots and every clone made from it are unharmed. Returns what was removed, or with dry_run would be.",
	},
	Resolve: func(_ context.Context, c *call, in *SnapshotDeleteArgs) (op.Needs, error) {
		v, needs, err := needSnapshot(c, &in.Name, in.Snapshot)
		if err == nil && !in.DryRun {
			in.needLoss(c, &needs, v.Owner, "the snapshot "+v.Name+"@"+in.Snapshot)
		}
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in SnapshotDeleteArgs) (SnapshotResult, error) {
		v, snapshot, err := findSnapshot(c, in.Name, in.Snapshot)
		if err != nil {
			return SnapshotResult{}, err
		}
		result := SnapshotResult{Name: v.Name, SnapshotSummary: summarizeSnapshot(snapshot), DryRun: in.DryRun}
		if in.DryRun {
			return result, nil
		}
		item, err := c.Host.RemoveSnapshot(ctx, v, snapshot, skipsTrash(c, in.Purge))
		result.TrashID = item.ID
		return result, err
	},
}

// SnapshotDeleteArgs are the arguments of snapshot_delete.
type SnapshotDeleteArgs struct {
	Name     string `json:"name" desc:"The VM that has the snapshot to delete." pattern:"name"`
	Snapshot string `json:"snapshot" desc:"The snapshot to delete, from snapshot_list." pattern:"name"`
	DryRun   bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	PurgeArg
}
