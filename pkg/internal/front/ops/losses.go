package ops

import (
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// lossOf returns the risk of a call that deletes something for good, unless that is
// the caller's own. what finishes the sentence "Delete …".
func lossOf(c *call, owner, what string) []op.Risk {
	if owner == c.Client.Owner() {
		return nil
	}
	return []op.Risk{op.NewRisk(config.RiskLoss, "Delete %s for good. The agent did not make it, and it cannot be recovered.", what)}
}

// skipsTrash reports whether what a call deletes is gone at once.
func skipsTrash(c *call, purge bool) bool { return purge || c.Host.Settings.TrashRetention == 0 }

// deletionOf returns the operations whose work it is to delete a VM, by whichever call.
func deletionOf(c *call, v *store.VM, purge bool) []string {
	operations := []string{"vm_delete"}
	if len(v.Snapshots().Names()) > 0 {
		operations = append(operations, "snapshot_delete")
	}
	if skipsTrash(c, purge) || v.Role != store.Kept {
		operations = append(operations, "vm_purge")
	}
	return operations
}

// PurgeArg is the choice of a call that would put something in the trash.
type PurgeArg struct {
	Purge bool `json:"purge,omitempty" desc:"Keep nothing in the trash."`
}

// needLoss adds to needs what it takes to delete a part of a VM.
func (a PurgeArg) needLoss(c *call, needs *op.Needs, owner, what string) {
	if skipsTrash(c, a.Purge) {
		needs.Implies = append(needs.Implies, "vm_purge")
		needs.Risks = append(needs.Risks, lossOf(c, owner, what)...)
	}
}
