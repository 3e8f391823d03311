package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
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
		v, needs, err := resolveVM(c, &in.Name)
		if err != nil {
			return needs, err
		}
		needs.Implies = without(deletionOf(c, v, in.Purge), []string{"vm_delete"})
		if in.isFinal(c, v) && !in.DryRun {
			forgotten, err := lossOfHiding(c, v)
			if err != nil {
				return needs, err
			}
			needs.Risks = append(lossOf(c, v.Owner, "the VM "+v.Name), forgotten...)
		}
		if in.Force {
			needs.Implies = append(needs.Implies, "vm_stop")
		}
		return needs, confirmed(in.Confirm, in.DryRun)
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

func (a DeleteArgs) isFinal(c *call, v *store.VM) bool {
	return skipsTrash(c, a.Purge) || v.Role != store.Kept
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
		return errdefs.New(api.CodeInvalidArgument, "this deletes data, and confirm is not true").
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
	options := machine.RemoveOptions{Force: in.Force, Purge: in.isFinal(c, v)}
	result := DeleteResult{Removed: removed(v), DryRun: in.DryRun}
	if !options.Purge {
		result.RecoverableUntil = time.Now().UTC().Add(retention).Truncate(time.Second)
	}
	if in.DryRun {
		return result, machine.CheckRemove(v, options)
	}
	return result, c.Host.Remove(ctx, v, options)
}
