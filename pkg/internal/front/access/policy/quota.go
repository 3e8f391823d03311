package policy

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

// reservation is quota that a running call holds. Without it, parallel calls would
// each see room that only one can have. It counts for as long as its file is locked,
// so a killed process frees it.
type reservation struct {
	Format   int         `json:"format"`
	Owner    string      `json:"owner"`
	Names    []string    `json:"names"`
	Hardware vm.Hardware `json:"hardware"`
	// SnapshotMB is host space that is about to be taken.
	SnapshotMB int `json:"snapshot_mb,omitempty"`
}

// usage has the size of each of an owner's VMs, by lower-case name.
type usage map[string]vm.Hardware

// add never lowers a size: the call may fail, and a VM shrinks only at its next boot.
func (u usage) add(hardware vm.Hardware, names ...string) {
	for _, name := range names {
		old := u[strings.ToLower(name)]
		u[strings.ToLower(name)] = vm.Hardware{CPUs: max(old.CPUs, hardware.CPUs), MemoryMB: max(old.MemoryMB, hardware.MemoryMB), DiskMB: max(old.DiskMB, hardware.DiskMB)}
	}
}

func (u usage) total() (sum config.Quota) {
	for _, hardware := range u {
		sum = config.Quota{VMs: sum.VMs + 1, CPUs: sum.CPUs + hardware.CPUs, MemoryMB: sum.MemoryMB + hardware.MemoryMB, DiskMB: sum.DiskMB + hardware.DiskMB}
	}
	return sum
}

// reserve holds the quota that a call needs until release is called.
func (p Profile) reserve(ctx context.Context, home store.Home, intent op.Intent, plan room) (release func(), err error) {
	if p.Quota == (config.Quota{}) {
		return func() {}, nil
	}
	wanted := reservation{Format: reservationFormat, Owner: p.client.Owner(), SnapshotMB: growthMB(home, intent)}
	if intent.Needs.Config != nil {
		wanted.Names, wanted.Hardware = sized(home, intent), intent.Needs.Config.Hardware
	}
	if len(wanted.Names) == 0 && !p.takesSpace(intent) {
		return func() {}, nil
	}
	dir := home.QuotaDir()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.Lock(ctx, dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	// Reservations are read first, so a VM or a snapshot is seen as one or the other
	// while its call ends.
	others := reservationsOf(dir, wanted.Owner)
	owned := p.owned(home)
	if p.takesSpace(intent) {
		if err := p.checkSpace(home, owned, others, plan); err != nil {
			return nil, err
		}
	}
	used := usageOf(owned, others)
	before := used.total()
	used.add(wanted.Hardware, wanted.Names...)
	if err := p.checkQuota(before, used.total()); err != nil {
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

// sized returns the VMs that the call makes or enlarges. Using a VM as it is costs
// no quota.
func sized(home store.Home, intent op.Intent) []string {
	switch wanted := intent.Needs.Config.Hardware; {
	case !makesVMs(intent):
		return slices.DeleteFunc(slices.Clone(intent.Needs.VMs), func(name string) bool {
			v, err := judgedVM(home, intent.Needs, name)
			return err == nil && v.Config.CPUs >= wanted.CPUs && v.Config.MemoryMB >= wanted.MemoryMB && v.Config.DiskMB >= wanted.DiskMB
		})
	case len(intent.Needs.Creates) > 0:
		return intent.Needs.Creates
	}
	return []string{"run:" + intent.ID}
}

func reservationsOf(dir, owner string) (held []reservation) {
	files, _ := os.ReadDir(dir) // the caller has it locked
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if !hostfs.Held(path) {
			_ = os.Remove(path)
		} else if r, err := hostfs.ReadJSON[reservation](path, reservationFormat); err == nil && r.Owner == owner {
			held = append(held, r)
		}
	}
	return held
}

// owned leaves out the VM of a run, which the run's reservation covers.
func (p Profile) owned(home store.Home) []*store.VM {
	return slices.DeleteFunc(home.List(), func(v *store.VM) bool { return v.Owner != p.client.Owner() || v.Role != store.Kept })
}

func usageOf(owned []*store.VM, held []reservation) usage {
	used := usage{}
	for _, v := range owned {
		used.add(v.Hardware(), v.Name)
		used.add(v.Config.Hardware, v.Name)
	}
	for _, r := range held {
		used.add(r.Hardware, r.Names...)
	}
	return used
}

// checkQuota refuses growth past a limit. A caller that is over one already, as
// after the limit was lowered, can still use and shrink what it has.
func (p Profile) checkQuota(before, after config.Quota) error {
	for _, limit := range []struct {
		unit                string
		most, before, after int
	}{
		{"VMs", p.Quota.VMs, before.VMs, after.VMs},
		{"CPUs", p.Quota.CPUs, before.CPUs, after.CPUs},
		{"MiB of memory", p.Quota.MemoryMB, before.MemoryMB, after.MemoryMB},
		{"MiB of disk", p.Quota.DiskMB, before.DiskMB, after.DiskMB},
	} {
		if limit.most > 0 && limit.after > max(limit.most, limit.before) {
			return errdefs.New(api.CodeLimitExceeded, "profile %q allows %d %s: you have %d, and this call would make it %d",
				p.client.Profile, limit.most, limit.unit, limit.before, limit.after).
				WithHint("Ask for less, or delete one of your VMs with vm_delete.")
		}
	}
	return nil
}
