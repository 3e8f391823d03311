package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// A kept VM with a time to live has a mark: an empty file in expiryDir, named by its id. Every
// command looks for expired VMs, and the marks spare it reading all the other records.

func (h Home) expiryMark(id string) string { return h.path(expiryDir, id) }

// markExpiry tells sweeps to look at the VM. The mark must survive a power cut whenever
// the record does.
func (v *VM) markExpiry() error {
	mark := v.home.expiryMark(v.ID)
	if pathExists(mark) {
		return nil
	}
	if err := os.WriteFile(mark, nil, 0o600); err != nil {
		return err
	}
	return hostfs.Sync(filepath.Dir(mark))
}

// removeStaleMark removes a mark that no VM needs. A mark is written before the record that
// needs it, under the lock of the names for a VM that is new or recovered and under the
// VM's own lock otherwise. So it is judged with both held.
func (h Home) removeStaleMark(ctx context.Context, id string) error {
	dir := h.path(keptDir, id)
	return h.withNamesLock(ctx, func() error {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return os.RemoveAll(h.expiryMark(id))
		}
		return withLock(ctx, dir, func() error {
			v, err := h.Load(dir)
			if err != nil {
				return err
			}
			if v.mayExpire() {
				return nil
			}
			return os.RemoveAll(h.expiryMark(id))
		})
	})
}

// mayExpire holds for a broken VM too, since its record may be mended.
func (v *VM) mayExpire() bool {
	return v.Err != nil || v.Lifetime.TTLSeconds != 0 || v.Lifetime.Lease.End == api.LeaseDeletes
}

// expiredVMs finds the marked VMs whose time is up, and the marks that no VM needs.
func (h Home) expiredVMs() (garbage []Garbage) {
	for _, id := range entries(h.path(expiryDir)) {
		v, err := h.Load(h.path(keptDir, id))
		switch {
		case err != nil || !v.mayExpire():
			// While the names are locked, the mark may be that of a VM that is being created.
			if !hostfs.Held(h.path(namesDir)) {
				garbage = append(garbage, h.staleMark(id))
			}
		case v.Lifetime.Expired() && !v.Status.State.Live():
			garbage = append(garbage, h.overdueVM("expired VM", v.Dir))
		}
	}
	return garbage
}

func (h Home) staleMark(id string) Garbage {
	remove := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, sweepLockTimeout)
		defer cancel()
		return h.removeStaleMark(ctx, id)
	}
	return Garbage{Kind: "stale expiry mark", Path: h.expiryMark(id), clear: remove}
}

// missingExpiryMarks finds the VMs that are to expire but have lost their mark.
func (h Home) missingExpiryMarks() (garbage []Garbage) {
	for _, v := range h.loadAll(keptDir) {
		if v.Lifetime.Deadline().IsZero() || pathExists(h.expiryMark(v.ID)) {
			continue
		}
		const kind = "missing expiry mark"
		garbage = append(garbage, Garbage{Kind: kind, Path: v.Dir, freesNothing: true, clear: v.restoreMark})
	}
	return garbage
}

// restoreMark also trashes the VM, if its time is up already.
func (v *VM) restoreMark(ctx context.Context) error {
	if err := v.markExpiry(); err != nil {
		return err
	}
	if !v.Lifetime.Expired() {
		return nil
	}
	return v.home.removeIfOverdue(ctx, v.Dir)
}
