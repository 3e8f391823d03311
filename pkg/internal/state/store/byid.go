package store

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// ByID returns the VM with exactly this id. Find would prefer one that has it as its name.
func (h Home) ByID(id string) (*VM, error) {
	if vm.CheckName(id) == nil {
		for _, parent := range []string{"vms", "scratch"} {
			if v, err := h.Load(h.path(parent, id)); err == nil && v.Listed() {
				return v, nil
			}
		}
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no VM with the id %.80q", id)
}
