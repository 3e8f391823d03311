package ops

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// lossOf returns the risk of a call that deletes something for good, unless that is
// the caller's own. what finishes the sentence "Delete …".
func lossOf(c *Call, owner, what string) []op.Risk {
	if c.owns(owner) {
		return nil
	}
	const format = "Delete %s for good. The agent did not make it, and it cannot be recovered."
	return []op.Risk{op.NewRisk(config.RiskLoss, format, what)}
}

// skipsTrash reports whether what a call deletes is gone at once.
func skipsTrash(c *Call, purge bool) bool { return purge || c.Settings.TrashRetention == 0 }

// deletionOf returns the operations whose work it is to delete a VM, by whichever call.
// The first is vm_delete itself.
func deletionOf(c *Call, v *store.VM, purge bool) []api.Named {
	operations := []api.Named{api.VMDelete}
	if len(v.Snapshots().Names()) > 0 {
		operations = append(operations, api.SnapshotDelete)
	}
	if skipsTrash(c, purge) || v.Role != store.Kept {
		operations = append(operations, api.VMPurge)
	}
	return operations
}

// needPurge adds to needs what it takes to delete a part of a VM for good.
func needPurge(c *Call, needs *op.Needs, owner, what string) {
	needs.Imply(api.VMPurge)
	needs.AddRisks(lossOf(c, owner, what)...)
}

// needReplacedState adds to needs what it takes for a revert to replace a VM's state.
func needReplacedState(c *Call, needs *op.Needs, v *store.VM, purge bool) {
	if skipsTrash(c, purge) {
		needPurge(c, needs, v.Owner, "the present state of the VM "+v.Name)
	} else {
		needs.TrashesState = true
	}
}

// checkConfirmed guards a call that deletes data against a slip.
func checkConfirmed(confirm, dryRun bool) error {
	if !confirm && !dryRun {
		return errdefs.New(api.CodeInvalidArgument, "this deletes data, and confirm is not true").
			WithHint("Call again with confirm set to true, or with dry_run to see what would go.")
	}
	return nil
}
