package catalog

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/machine"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/store"
)

// Delete is vm_delete.
var Delete = &def[DeleteArgs, DeleteResult]{
	Info: op.Info{
		Name: "vm_delete", Title: "Delete a VM", Toolset: op.VM, Effect: op.Destroy, Idempotent: true,
		Description: "Delete a VM with its snapshots. It goes to a trash, from which a person can recover it for 7 days by default. Its clones are " +
			"unharmed. A running VM is refused unless force is set; to keep the disk, use vm_stop instead. Requires confirm, except for a " +
			"dry_run, which changes nothing. Returns what was removed, or would be. A second call answers not_found.",
	},
	Resolve: func(_ context.Context, c *call, in *DeleteArgs) (op.Needs, error) {
		needs, err := needVM(c, &in.Name)
		if in.Purge {
			needs.Implies = append(needs.Implies, "vm_purge")
		}
		if in.Force {
			needs.Implies = append(needs.Implies, "vm_stop")
		}
		return needs, cmp.Or(err, confirmed(in.Confirm, in.DryRun))
	},
	Run: remove,
}

// DeleteArgs are the arguments of vm_delete.
type DeleteArgs struct {
	Name    string `json:"name" desc:"The VM to delete, from vm_list." pattern:"name"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to delete. It guards against slips."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be deleted."`
	Force   bool   `json:"force,omitempty" desc:"Stop the VM first if it is running."`
	Purge   bool   `json:"purge,omitempty" desc:"Delete it for good, with no stay in the trash."`
}

// DeleteResult is the result of vm_delete.
type DeleteResult struct {
	Removed
	DryRun           bool      `json:"dry_run" desc:"Whether nothing was changed."`
	RecoverableUntil time.Time `json:"recoverable_until,omitzero" desc:"When it leaves the trash, unless a disk quota needs the room sooner. Absent if it is gone for good."`
}

// Removed is a VM that a call deletes.
type Removed struct {
	Name      string   `json:"name" desc:"The VM."`
	ID        string   `json:"id" desc:"Its id."`
	Snapshots []string `json:"snapshots" desc:"The snapshots that go with it."`
	Bytes     int64    `json:"bytes" desc:"Host space that only it takes."`
}

func removed(v *store.VM) Removed {
	return Removed{v.Name, v.ID, v.Snapshots().Names(), hostfs.Exclusive(v.Dir)}
}

func confirmed(confirm, dryRun bool) error {
	if !confirm && !dryRun {
		return errdefs.New(errdefs.InvalidArgument, "this deletes data, and confirm is not true").
			WithHint("Call again with confirm set to true, or with dry_run to see what would go.")
	}
	return nil
}

func remove(ctx context.Context, c *call, in DeleteArgs) (DeleteResult, error) {
	v, err := findVM(c, in.Name)
	if err != nil {
		return DeleteResult{}, err
	}
	retention := c.Host.Settings.TrashRetention
	options := machine.RemoveOptions{Force: in.Force, Purge: in.Purge || retention == 0 || v.Role != store.Kept}
	result := DeleteResult{Removed: removed(v), DryRun: in.DryRun}
	if !options.Purge {
		result.RecoverableUntil = time.Now().UTC().Add(retention).Truncate(time.Second)
	}
	if in.DryRun {
		return result, machine.CheckRemove(v, options)
	}
	return result, c.Host.Remove(ctx, v, options)
}

// Recover is vm_recover.
var Recover = &def[RecoverArgs, Changed]{
	Info: op.Info{
		Name: "vm_recover", Title: "Recover a deleted VM", Toolset: op.Manage, Effect: op.Change,
		Description: "Bring a VM back from the trash, with its disk and snapshots, after vm_delete or after its time ran out. It comes back stopped or " +
			"suspended. vm_list with deleted shows what the trash holds. If the name has been taken since, give new_name. Returns the VM's state.",
	},
	Resolve: func(_ context.Context, c *call, in *RecoverArgs) (op.Needs, error) {
		t, err := findTrashed(c, in.Name)
		if err != nil {
			return op.Needs{}, err
		}
		in.Name = t.ID
		return op.Needs{VMs: []string{t.Name}, Creates: []string{cmp.Or(in.NewName, t.Name)}, Renames: true, Config: &t.Config}, nil
	},
	Run: func(ctx context.Context, c *call, in RecoverArgs) (Changed, error) {
		t, err := findTrashed(c, in.Name)
		if err != nil {
			return Changed{}, err
		}
		err = t.Recover(ctx, cmp.Or(in.NewName, t.Name), c.Grant.TTL)
		return changed(t.VM), err
	},
}

// RecoverArgs are the arguments of vm_recover.
type RecoverArgs struct {
	Name    string `json:"name" desc:"Name or id of the deleted VM. Of several with one name, the latest is taken." pattern:"name"`
	NewName string `json:"new_name,omitempty" desc:"The name to give it. Default: its old one." pattern:"name"`
}

func visibleTrash(c *call) []store.Trashed {
	return slices.DeleteFunc(c.Host.Home.Trashed(), func(t store.Trashed) bool { return !c.Scope.Sees(t.Name, t.Owner) })
}

func findTrashed(c *call, name string) (store.Trashed, error) {
	return store.FindTrashed(visibleTrash(c), name)
}

// Purge is vm_purge.
var Purge = &def[PurgeArgs, PurgeResult]{
	Info: op.Info{
		Name: "vm_purge", Title: "Empty the trash", Toolset: op.Manage, Effect: op.Destroy, Idempotent: true,
		Description: "Remove deleted VMs from the trash for good and free their space: one by name, or all. After this vm_recover cannot bring them " +
			"back. It touches only what vm_delete has put there. Requires confirm, except for a dry_run. Returns what was removed, or would be.",
	},
	Resolve: func(_ context.Context, c *call, in *PurgeArgs) (needs op.Needs, err error) {
		trash, err := in.targets(c)
		for _, t := range trash {
			needs.VMs = append(needs.VMs, t.Name)
		}
		return needs, cmp.Or(err, confirmed(in.Confirm, in.DryRun))
	},
	Run: func(ctx context.Context, c *call, in PurgeArgs) (PurgeResult, error) {
		result := PurgeResult{DryRun: in.DryRun}
		trash, err := in.targets(c)
		for _, t := range trash {
			if result.VMs = append(result.VMs, removed(t.VM)); !in.DryRun {
				err = cmp.Or(t.Destroy(ctx), err)
			}
		}
		return result, err
	},
}

// PurgeArgs are the arguments of vm_purge.
type PurgeArgs struct {
	Name    string `json:"name,omitempty" desc:"Name or id of one deleted VM. Default: all of the trash." pattern:"name"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to purge. It guards against slips."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be purged."`
}

func (a PurgeArgs) targets(c *call) ([]store.Trashed, error) {
	if a.Name == "" {
		return visibleTrash(c), nil
	}
	t, err := findTrashed(c, a.Name)
	if err != nil {
		return nil, err
	}
	return []store.Trashed{t}, nil
}

// PurgeResult is the result of vm_purge.
type PurgeResult struct {
	VMs    []Removed `json:"vms" desc:"The VMs that are gone for good."`
	DryRun bool      `json:"dry_run" desc:"Whether nothing was changed."`
}
