// Package machine is the front's side of a VM's life: it makes VMs from sources,
// spawns their supervisors and asks those for the rest. It keeps no state of its
// own but the spares, so any number of fronts can act on one home.
package machine

import (
	"context"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Host is this machine's state directory and settings.
type Host struct {
	Home     store.Home
	Settings config.Settings
	// Spares is nil unless this process lives long enough to hold spare VMs.
	Spares *Spares
}

// Open reads the state directory and the settings as they are now.
func Open(spares *Spares) (*Host, error) {
	home, err := store.Open()
	if err != nil {
		return nil, err
	}
	if err := arrive(home); err != nil {
		return nil, err
	}
	settings, err := config.Load(home)
	return &Host{Home: home, Settings: settings, Spares: spares}, err
}

// Archive says where Debian's packages come from.
func (h *Host) Archive() debian.Archive {
	return debian.Archive{Cache: h.Home.Cache, Mirror: h.Settings.Mirror, Keyring: h.Settings.MirrorKeyring}
}

// Jobs returns the folder of jobs.
func (h *Host) Jobs() job.Folder { return job.Folder(h.Home.JobsDir()) }

// Probe says how this host would run the hardware.
func (h *Host) Probe(ctx context.Context, hardware vm.Hardware) (vm.Hypervisor, error) {
	supervisor, err := h.supervisor(ctx)
	if err != nil {
		return vm.Hypervisor{}, err
	}
	return control.Probe(ctx, supervisor, h.driverEnv(), hardware)
}

// driverEnv holds the variables that a driver reads, beside MIRAGE_ACCEL.
func (h *Host) driverEnv() []string {
	return []string{
		control.TransportVariable + "=" + string(h.Settings.Transport),
		"GITHUB_ACTIONS=" + os.Getenv("GITHUB_ACTIONS"), // it changes the advice on /dev/kvm
	}
}

// Garbage finds what crashes left behind and what has outlived its retention.
func (h *Host) Garbage() []store.Garbage {
	garbage := h.Home.Garbage(store.Retention{Trash: h.Settings.TrashRetention, RunLogs: h.Settings.RunLogRetention})
	for _, dir := range h.Jobs().Expired(h.Home.JobsInMemories()) {
		garbage = append(garbage, store.Garbage{Kind: "old job", Path: dir})
	}
	return garbage
}

// sweepInterval is how often a command pays for a search for garbage.
const sweepInterval = 10 * time.Minute

// sweepLockWait keeps a frozen process that has a lock from holding up every command.
const sweepLockWait = 250 * time.Millisecond

// Sweep does the chores that need a process and that no supervisor is there
// for. Every command begins with it. What fails is left for the next.
func (h *Host) Sweep(ctx context.Context) {
	find, stamp := h.Home.Overdue, h.Home.SweepStamp()
	if info, err := os.Stat(stamp); err != nil || time.Since(info.ModTime()) > sweepInterval {
		_ = os.WriteFile(stamp, nil, 0o600)
		find = h.Garbage
	}
	for _, garbage := range find() {
		brief, cancel := context.WithTimeout(ctx, sweepLockWait)
		_ = garbage.Clear(brief)
		cancel()
	}
}
