package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Litter is something that a crash left, or that has outlived its retention.
type Litter struct {
	Kind string `json:"kind" desc:"What it is."`
	Path string `json:"path" desc:"Where it is."`

	clear func(context.Context) error
}

// Clear removes the litter.
func (l Litter) Clear(ctx context.Context) error {
	if l.clear != nil {
		return l.clear(ctx)
	}
	return os.RemoveAll(l.Path)
}

// Retention says how long what is finished stays.
type Retention struct{ Trash, RunLogs time.Duration }

// settling is how long a maker may take between making a thing and locking it.
const settling = 2 * time.Second

// briefly is how long a sweep waits for a lock. What it leaves, the next one finds.
const briefly = 50 * time.Millisecond

// Overdue finds the VMs that should be gone but had no supervisor to see to it.
// It is cheap enough for every command.
func (h Home) Overdue() []Litter {
	var litter []Litter
	for _, dir := range h.folders("scratch") {
		if !hostfs.Held(filepath.Join(dir, claimFile)) {
			litter = append(litter, Litter{"abandoned throw-away VM", dir, h.removal(dir)})
		}
	}
	for _, id := range entries(h.Path("expiry")) {
		v, err := h.Load(h.Path("vms", id))
		switch {
		case err != nil || v.Err == nil && v.Lifetime.TTLSeconds == 0:
			if !h.isArriving() {
				litter = append(litter, Litter{"stale expiry mark", h.Path("expiry", id), h.unmarking(id)})
			}
		case v.Lifetime.Expired() && !v.Status.State.Live():
			litter = append(litter, Litter{"expired VM", v.Dir, h.removal(v.Dir)})
		}
	}
	return litter
}

// isArriving reports whether a VM may be on its way into vms/, with its mark ahead of it.
func (h Home) isArriving() bool { return hostfs.Held(h.Path("names")) }

func (h Home) unmarking(id string) func(context.Context) error {
	return func(ctx context.Context) error {
		brief, cancel := context.WithTimeout(ctx, briefly)
		defer cancel()
		return h.unmark(brief, id)
	}
}

// unmark removes an expiry mark if it is stale. A mark is written before the record that
// needs it, under the lock of the names for a VM that is new or recovered and under the
// VM's own lock otherwise. So it is judged with both held.
func (h Home) unmark(ctx context.Context, id string) error {
	mark, dir := h.Path("expiry", id), h.Path("vms", id)
	return h.withLock(ctx, h.Path("names"), func() error {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return os.RemoveAll(mark)
		}
		return withLock(ctx, dir, func() error {
			v, err := h.Load(dir)
			if err != nil || v.Err != nil || v.Lifetime.TTLSeconds != 0 {
				return err
			}
			return os.RemoveAll(mark)
		})
	})
}

func (h Home) removal(dir string) func(context.Context) error {
	return func(ctx context.Context) error {
		v, err := h.Load(dir)
		if err != nil {
			return nil //nolint:nilerr // another front was quicker
		}
		brief, cancel := context.WithTimeout(ctx, briefly)
		defer cancel()
		claim, err := v.Claim(brief)
		if err != nil {
			return nil //nolint:nilerr // its holder sees to it
		}
		defer claim.Close()
		if filepath.Dir(dir) == h.Path("scratch") {
			return v.Destroy(ctx)
		}
		if v.Lifetime.Expired() {
			return v.Trash(ctx)
		}
		return nil
	}
}

// unmarkedExpiries finds the VMs that are to expire but have lost their mark.
func (h Home) unmarkedExpiries() []Litter {
	var litter []Litter
	for _, v := range h.loadAll("vms") {
		if v.Lifetime.Deadline().IsZero() {
			continue
		}
		if _, err := os.Stat(h.Path("expiry", v.ID)); err == nil {
			continue
		}
		litter = append(litter, Litter{"missing expiry mark", v.Dir, func(ctx context.Context) error {
			if err := v.markExpiry(); err != nil || !v.Lifetime.Expired() {
				return err
			}
			return h.removal(v.Dir)(ctx)
		}})
	}
	return litter
}

// Litter finds everything that nothing needs any more.
func (h Home) Litter(keep Retention) []Litter {
	litter := append(h.Overdue(), h.unmarkedExpiries()...)
	add := func(kind, path string) { litter = append(litter, Litter{Kind: kind, Path: path}) }

	for _, dir := range h.folders("tmp") {
		if olderThan(dir, settling) && !hostfs.Held(dir) {
			add("unfinished work", dir)
		}
	}
	for _, t := range h.Trashed() {
		if time.Since(t.Deleted) > keep.Trash {
			litter = append(litter, Litter{"VM past its time in the trash", t.Dir, t.Destroy})
		}
	}
	litter = append(litter, h.itemLitter(keep.Trash)...)
	for _, dir := range h.runLogs() {
		id := runLogFolder.FindStringSubmatch(filepath.Base(dir))[1]
		if olderThan(dir, max(keep.RunLogs, settling)) && !h.exists(id) {
			add("logs of a finished run", dir)
		}
	}
	for _, name := range h.Names() {
		if id, _ := os.Readlink(h.nameLink(name)); !h.exists(id) {
			litter = append(litter, Litter{"stale name", h.nameLink(name), func(ctx context.Context) error { return h.releaseName(ctx, name) }})
		}
	}
	return append(litter, h.socketLitter()...)
}

// TidyCrashed clears what dead supervisors left in and around their VMs.
func (h Home) TidyCrashed(ctx context.Context) {
	for _, v := range h.loadAll("vms") {
		if v.Status.State != vm.Crashed {
			continue
		}
		brief, cancel := context.WithTimeout(ctx, briefly)
		claim, err := v.Claim(brief)
		cancel()
		if err == nil {
			v.Tidy()
			_ = claim.Close()
		}
	}
}

func (h Home) exists(id string) bool {
	for _, parent := range []string{"vms", "scratch"} {
		if _, err := os.Stat(h.Path(parent, id)); err == nil && id != "" {
			return true
		}
	}
	return false
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > age
}
