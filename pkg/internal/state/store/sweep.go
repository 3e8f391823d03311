package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Garbage is one thing that a sweep is to clear: something that a crash left, or that has
// outlived its time.
type Garbage struct {
	Kind string `json:"kind" desc:"What it is."`
	Path string `json:"path" desc:"Where it is."`
	// IsCache says that ordinary use leaves it behind, so it is no sign of trouble.
	IsCache bool `json:"-"`

	// parts are the files and folders that go, if that is not Path.
	parts []string
	// freesNothing says that clearing it only marks something, or moves it to the trash.
	freesNothing bool
	// clear is nil if deleting Path is enough.
	clear func(context.Context) error
}

// Clear removes the garbage.
func (g Garbage) Clear(ctx context.Context) error {
	if g.clear != nil {
		return g.clear(ctx)
	}
	return os.RemoveAll(g.Path)
}

// Retention says how long what is finished stays.
type Retention struct {
	Trash   time.Duration
	RunLogs time.Duration
}

const (
	// minGarbageAge is how long a process may take between making a folder and locking it.
	minGarbageAge = 2 * time.Second
	// sweepLockTimeout is how long a sweep waits for a lock. What it leaves, the next one finds.
	sweepLockTimeout = 50 * time.Millisecond
)

// OverdueVMs finds the VMs that should be gone but had no supervisor to see to it.
// It is the part of Garbage that is cheap enough for every command.
func (h Home) OverdueVMs() []Garbage {
	return append(h.abandonedVMs(), h.expiredVMs()...)
}

// Garbage finds everything that nothing needs any more.
func (h Home) Garbage(keep Retention) []Garbage {
	return slices.Concat(
		h.OverdueVMs(),
		h.missingExpiryMarks(),
		h.abandonedStages(),
		h.oldTrashedVMs(keep.Trash),
		h.oldItems(keep.Trash),
		h.oldRunLogs(keep.RunLogs),
		h.staleNames(),
		h.deadSockets(),
		h.abandonedLiveMemory(),
		h.staleBaselineMarks(),
		h.unusedMemoryCache(),
	)
}

func (h Home) abandonedVMs() (garbage []Garbage) {
	for _, dir := range h.foldersIn(scratchDir) {
		if !hostfs.Held(filepath.Join(dir, claimFile)) {
			garbage = append(garbage, h.overdueVM("abandoned throw-away VM", dir))
		}
	}
	return garbage
}

func (h Home) overdueVM(kind, dir string) Garbage {
	remove := func(ctx context.Context) error { return h.removeIfOverdue(ctx, dir) }
	goesToTrash := filepath.Dir(dir) == h.KeptVMsDir()
	return Garbage{Kind: kind, Path: dir, freesNothing: goesToTrash, clear: remove}
}

// removeIfOverdue destroys a scratch VM or trashes an expired one, unless a process has it.
func (h Home) removeIfOverdue(ctx context.Context, dir string) error {
	v, err := h.Load(dir)
	if err != nil {
		return nil //nolint:nilerr // another front was quicker
	}
	claim, err := v.claimForSweep(ctx)
	if err != nil {
		return nil //nolint:nilerr // its holder sees to it
	}
	defer claim.Close()
	if v.inScratchDir() {
		return v.Destroy(ctx)
	}
	if v.Lifetime.Expired() {
		return v.Trash(ctx)
	}
	return nil
}

func (v *VM) claimForSweep(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, sweepLockTimeout)
	defer cancel()
	return v.Claim(ctx)
}

func (h Home) abandonedStages() (garbage []Garbage) {
	for _, dir := range h.foldersIn(stagesDir) {
		if olderThan(dir, minGarbageAge) && !hostfs.Held(dir) {
			purge := func(context.Context) error { return ignoreNotExist(h.purgeFolder(dir)) }
			garbage = append(garbage, Garbage{Kind: "unfinished work", Path: dir, clear: purge})
		}
	}
	return garbage
}

func (h Home) oldTrashedVMs(retention time.Duration) (garbage []Garbage) {
	for _, trashed := range h.Trashed() {
		if time.Since(trashed.Deleted) > retention {
			const kind = "VM past its time in the trash"
			garbage = append(garbage, Garbage{Kind: kind, Path: trashed.Dir, clear: trashed.Destroy})
		}
	}
	return garbage
}

func (h Home) oldRunLogs(retention time.Duration) (garbage []Garbage) {
	for _, log := range h.runLogs() {
		if olderThan(log.dir, max(retention, minGarbageAge)) && !h.hasVM(log.vmID) {
			garbage = append(garbage, Garbage{Kind: "logs of a finished run", Path: log.dir})
		}
	}
	return garbage
}

func (h Home) staleNames() (garbage []Garbage) {
	for _, name := range h.Names() {
		if id, _ := os.Readlink(h.nameLink(name)); !h.hasVM(id) {
			release := func(ctx context.Context) error { return h.releaseName(ctx, name) }
			garbage = append(garbage, Garbage{Kind: "stale name", Path: h.nameLink(name), clear: release})
		}
	}
	return garbage
}

// TidyCrashed clears what dead supervisors left in and around their VMs.
func (h Home) TidyCrashed(ctx context.Context) {
	for _, v := range h.loadAll(keptDir) {
		if v.Status.State != api.StateCrashed {
			continue
		}
		if claim, err := v.claimForSweep(ctx); err == nil {
			v.RemoveUnusedFiles()
			_ = claim.Close()
		}
	}
}
