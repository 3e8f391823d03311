package hiding

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	droppedFile   = "hidden.json"
	droppedFormat = 1
)

// dropped stores the mounts that an agent has removed from a VM, if a person had hidden
// something in them. The file is in the VM's folder, so that no revert changes it and it is
// deleted with the VM.
type dropped struct {
	Format int        `json:"format"`
	Mounts []vm.Mount `json:"mounts"`
}

func readDropped(v *store.VM) ([]vm.Mount, error) {
	record, err := hostfs.ReadJSON[dropped](v.Path(droppedFile), droppedFormat)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot tell what a person has hidden: %w", err)
	}
	return record.Mounts, nil
}

// RecordDropped notes what a person hid in the mounts that an agent's change drops or
// replaces. The caller holds the lock of the VM's record.
func RecordDropped(v *store.VM, before, after []vm.Mount) error {
	return changeDropped(v, func(mounts []vm.Mount) []vm.Mount {
		for _, mount := range before {
			old := personsPart(mount)
			same := func(other vm.Mount) bool { return personsPart(other).Equal(old) }
			if len(old.Hide) > 0 && !slices.ContainsFunc(slices.Concat(after, mounts), same) {
				mounts = append(mounts, old)
			}
		}
		return mounts
	})
}

// ForgetDropped drops those notes for the host folders that a person mounts or unmounts. The caller
// holds the lock of the VM's record.
func ForgetDropped(v *store.VM, hosts []string) error {
	return changeDropped(v, func(mounts []vm.Mount) []vm.Mount {
		return slices.DeleteFunc(mounts, func(mount vm.Mount) bool {
			return slices.Contains(hosts, mount.Host)
		})
	})
}

// changeDropped stores a change that either adds mounts or removes them.
func changeDropped(v *store.VM, change func([]vm.Mount) []vm.Mount) error {
	mounts, err := readDropped(v)
	if err != nil {
		return err
	}
	changed := change(slices.Clone(mounts))
	if len(changed) == len(mounts) {
		return nil
	}
	return hostfs.WriteJSON(v.Path(droppedFile), dropped{Format: droppedFormat, Mounts: changed})
}
