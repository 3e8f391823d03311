// Package quota holds a caller to its profile's limits on VMs, CPUs, memory and disk.
package quota

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const reservationFormat = 1

// Account is one caller's share of a host.
type Account struct {
	Home   store.Home
	Client op.Client
	Limits config.Quota
	// TrashGivesWay says that the caller's trash may be purged to make room.
	TrashGivesWay bool
}

// reservation is quota that a running call holds. Without it, parallel calls would
// each see room that only one can have. It counts for as long as its file is locked,
// so a killed process frees it.
type reservation struct {
	Format   int         `json:"format"`
	Owner    string      `json:"owner"`
	Names    []string    `json:"names"`
	Hardware vm.Hardware `json:"hardware"`
	Volumes  volumeSizes `json:"volumes,omitempty"`
	// SpaceMB is host space that is about to be taken.
	SpaceMB int `json:"snapshot_mb,omitempty"`
}

// Reserve holds the quota that a call needs until release is called. room comes from PlanRoom.
func (a Account) Reserve(ctx context.Context, intent op.Intent, room Room) (release func(), err error) {
	nothing := func() {}
	if a.Limits == (config.Quota{}) {
		return nothing, nil
	}
	wanted := reservation{Format: reservationFormat, Owner: a.Client.Owner(), SpaceMB: a.growthMB(intent)}
	if intent.Needs.Config != nil {
		wanted.Names = a.madeOrEnlarged(intent)
		wanted.Hardware = intent.Needs.Config.Hardware
	}
	wanted.Volumes = a.newVolumes(intent, wanted.Names)
	if len(wanted.Names) == 0 && len(wanted.Volumes) == 0 && !a.takesSpace(intent) {
		return nothing, nil
	}

	dir := a.Home.QuotaDir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.Lock(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := a.check(intent, wanted, room); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, intent.ID)
	if err := hostfs.WriteJSON(path, wanted); err != nil {
		return nil, err
	}
	held, err := hostfs.TryLock(path)
	if err != nil {
		return nil, err
	}
	return func() { _ = held.Close() }, nil
}

// check runs under the lock of the folder of reservations.
func (a Account) check(intent op.Intent, wanted reservation, room Room) error {
	// Reservations are read before the VMs. A VM or a snapshot whose call ends meanwhile is
	// then seen at least once.
	reserved := a.reservations()
	owned := a.ownedVMs()
	if a.takesSpace(intent) {
		if err := a.checkSpace(owned, reserved, room); err != nil {
			return explainCheckpoint(intent.Needs, err)
		}
	}
	used := usageOf(owned, reserved)
	volumes := a.volumesInUse(reserved)
	before := used.total(volumes)
	volumes.addAll(wanted.Volumes)
	used.add(wanted.Hardware, wanted.Names...)
	return a.checkGrowth(before, used.total(volumes))
}

// madeOrEnlarged returns the VMs that count against the quota. Using a VM as it is costs nothing.
func (a Account) madeOrEnlarged(intent op.Intent) []string {
	needs := intent.Needs
	if intent.Op.Making != nil && len(needs.Creates) > 0 {
		return needs.Creates
	}
	if intent.Op.Making != nil {
		return []string{"run:" + intent.ID} // the VM of a run has no name yet
	}
	wanted := needs.Config.Hardware
	return slices.DeleteFunc(slices.Clone(needs.VMs), func(name string) bool {
		v, err := needs.FindVM(a.Home, name)
		return err == nil &&
			v.Config.CPUs >= wanted.CPUs &&
			v.Config.MemoryMB >= wanted.MemoryMB &&
			v.Config.DiskMB >= wanted.DiskMB
	})
}

// reservations returns those of the caller's calls under way, and removes any that have ended.
func (a Account) reservations() []reservation {
	var held []reservation
	files, _ := os.ReadDir(a.Home.QuotaDir()) // it has just been locked
	for _, file := range files {
		path := filepath.Join(a.Home.QuotaDir(), file.Name())
		if !hostfs.Held(path) {
			_ = os.Remove(path)
			continue
		}
		r, err := hostfs.ReadJSON[reservation](path, reservationFormat)
		if err == nil && r.Owner == a.Client.Owner() {
			held = append(held, r)
		}
	}
	return held
}

// ownedVMs leaves out the VM of a run, which the run's reservation covers.
func (a Account) ownedVMs() []*store.VM {
	return slices.DeleteFunc(a.Home.List(), func(v *store.VM) bool {
		return v.Owner != a.Client.Owner() || v.Role != store.Kept
	})
}

// checkGrowth refuses growth past a limit. A caller that is over one already, as
// after the limit was lowered, can still use and shrink what it has.
func (a Account) checkGrowth(before, after config.Quota) error {
	limits := []struct {
		unit                string
		most, before, after int
	}{
		{unit: "VMs", most: a.Limits.VMs, before: before.VMs, after: after.VMs},
		{unit: "CPUs", most: a.Limits.CPUs, before: before.CPUs, after: after.CPUs},
		{unit: "MiB of memory", most: a.Limits.MemoryMB, before: before.MemoryMB, after: after.MemoryMB},
		{unit: "MiB of disk", most: a.Limits.DiskMB, before: before.DiskMB, after: after.DiskMB},
	}
	for _, limit := range limits {
		if limit.most > 0 && limit.after > max(limit.most, limit.before) {
			return errdefs.New(api.CodeLimitExceeded,
				"profile %q allows %d %s: you have %d, and this call would make it %d",
				a.Client.Profile, limit.most, limit.unit, limit.before, limit.after).
				WithHint("Ask for less, or delete one of your VMs with `mirage rm` (vm_delete).")
		}
	}
	return nil
}

// usage has the size of each of an owner's VMs, by lower-case name.
type usage map[string]vm.Hardware

func usageOf(owned []*store.VM, reserved []reservation) usage {
	used := usage{}
	for _, v := range owned {
		// A running VM can differ from its settings. The larger of the two counts.
		used.add(v.Hardware(), v.Name)
		used.add(v.Config.Hardware, v.Name)
	}
	for _, r := range reserved {
		used.add(r.Hardware, r.Names...)
	}
	return used
}

// add never lowers a size: the call may fail, and a VM shrinks only at its next boot.
func (u usage) add(hardware vm.Hardware, names ...string) {
	for _, name := range names {
		old := u[strings.ToLower(name)]
		u[strings.ToLower(name)] = vm.Hardware{
			CPUs:     max(old.CPUs, hardware.CPUs),
			MemoryMB: max(old.MemoryMB, hardware.MemoryMB),
			DiskMB:   max(old.DiskMB, hardware.DiskMB),
		}
	}
}

func (u usage) total(volumes volumeSizes) config.Quota {
	sum := config.Quota{VMs: len(u), DiskMB: volumes.totalMB()}
	for _, hardware := range u {
		sum.CPUs += hardware.CPUs
		sum.MemoryMB += hardware.MemoryMB
		sum.DiskMB += hardware.DiskMB
	}
	return sum
}
