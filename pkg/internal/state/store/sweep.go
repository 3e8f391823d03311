package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Garbage is something that a crash left, or that has outlived its retention.
type Garbage struct {
	Kind string `json:"kind" desc:"What it is."`
	Path string `json:"path" desc:"Where it is."`

	clear func(context.Context) error
}

// Clear removes the garbage.
func (l Garbage) Clear(ctx context.Context) error {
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
func (h Home) Overdue() []Garbage {
	var garbage []Garbage
	for _, dir := range h.folders("scratch") {
		if !hostfs.Held(filepath.Join(dir, claimFile)) {
			garbage = append(garbage, Garbage{"abandoned throw-away VM", dir, h.removal(dir)})
		}
	}
	for _, id := range entries(h.path("expiry")) {
		v, err := h.Load(h.path("vms", id))
		switch {
		case err != nil || v.Err == nil && v.Lifetime.TTLSeconds == 0:
			if !h.isArriving() {
				garbage = append(garbage, Garbage{"stale expiry mark", h.path("expiry", id), h.unmarking(id)})
			}
		case v.Lifetime.Expired() && !v.Status.State.Live():
			garbage = append(garbage, Garbage{"expired VM", v.Dir, h.removal(v.Dir)})
		}
	}
	return garbage
}

// isArriving reports whether a VM may be on its way into vms/, with its mark ahead of it.
func (h Home) isArriving() bool { return hostfs.Held(h.path("names")) }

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
	mark, dir := h.path("expiry", id), h.path("vms", id)
	return h.withLock(ctx, h.path("names"), func() error {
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
		if filepath.Dir(dir) == h.path("scratch") {
			return v.Destroy(ctx)
		}
		if v.Lifetime.Expired() {
			return v.Trash(ctx)
		}
		return nil
	}
}

// unmarkedExpiries finds the VMs that are to expire but have lost their mark.
func (h Home) unmarkedExpiries() []Garbage {
	var garbage []Garbage
	for _, v := range h.loadAll("vms") {
		if v.Lifetime.Deadline().IsZero() {
			continue
		}
		if _, err := os.Stat(h.path("expiry", v.ID)); err == nil {
			continue
		}
		garbage = append(garbage, Garbage{"missing expiry mark", v.Dir, func(ctx context.Context) error {
			if err := v.markExpiry(); err != nil || !v.Lifetime.Expired() {
				return err
			}
			return h.removal(v.Dir)(ctx)
		}})
	}
	return garbage
}

// Garbage finds everything that nothing needs any more.
func (h Home) Garbage(keep Retention) []Garbage {
	garbage := append(h.Overdue(), h.unmarkedExpiries()...)
	add := func(kind, path string) { garbage = append(garbage, Garbage{Kind: kind, Path: path}) }

	for _, dir := range h.folders("tmp") {
		if olderThan(dir, settling) && !hostfs.Held(dir) {
			add("unfinished work", dir)
		}
	}
	for _, t := range h.Trashed() {
		if time.Since(t.Deleted) > keep.Trash {
			garbage = append(garbage, Garbage{"VM past its time in the trash", t.Dir, t.Destroy})
		}
	}
	garbage = append(garbage, h.itemGarbage(keep.Trash)...)
	for _, dir := range h.runLogs() {
		id := runLogFolder.FindStringSubmatch(filepath.Base(dir))[1]
		if olderThan(dir, max(keep.RunLogs, settling)) && !h.exists(id) {
			add("logs of a finished run", dir)
		}
	}
	for _, name := range h.Names() {
		if id, _ := os.Readlink(h.nameLink(name)); !h.exists(id) {
			garbage = append(garbage, Garbage{"stale name", h.nameLink(name), func(ctx context.Context) error { return h.releaseName(ctx, name) }})
		}
	}
	return append(garbage, h.socketGarbage()...)
}

// TidyCrashed clears what dead supervisors left in and around their VMs.
func (h Home) TidyCrashed(ctx context.Context) {
	for _, v := range h.loadAll("vms") {
		if v.Status.State != api.StateCrashed {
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
		if _, err := os.Stat(h.path(parent, id)); err == nil && id != "" {
			return true
		}
	}
	return false
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > age
}
