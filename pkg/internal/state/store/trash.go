package store

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/suggest"
)

// Trash moves a claimed VM, with its snapshots, to the trash. It writes nothing,
// so it works on a full disk and on a broken VM.
func (v *VM) Trash(ctx context.Context) error {
	if err := v.CheckTurn(); err != nil {
		return err
	}
	// The folder's time is the time of deletion.
	if err := os.Chtimes(v.Dir, time.Time{}, time.Now()); err != nil {
		return err
	}
	sourceIDs := v.sourceIDs()
	dir := v.home.path(trashDir, v.ID)
	if err := hostfs.Rename(v.Dir, dir); err != nil {
		return err
	}
	v.Dir = dir
	return v.removeReferences(ctx, sourceIDs)
}

// Destroy deletes a claimed or trashed VM for good. The logs of a run stay, for
// a sweep to remove. So do those of a helper that did not start, for a bug report.
func (v *VM) Destroy(ctx context.Context) error {
	if err := v.CheckTurn(); err != nil {
		return err
	}
	sourceIDs := v.sourceIDs()
	remove := v.home.purgeFolder
	if v.Role == Run || v.Role == Helper {
		// A run must end quickly, and the next run of a live VM builds on that VM's baseline.
		remove = v.home.deleteFolder
	}
	if err := remove(v.Dir); err != nil {
		return err
	}
	isFailedHelper := v.Role == Helper && v.Status.Failure != nil
	if v.Role == Run || isFailedHelper {
		v.noteLogOwner()
	} else {
		_ = os.RemoveAll(v.LogDir())
	}
	if v.Role != Kept {
		return nil
	}
	for _, item := range v.Items() {
		_ = item.Purge(ctx) // what stays goes when its time is up
	}
	return v.removeReferences(ctx, sourceIDs)
}

// sourceIDs returns the ids of the VM and its snapshots, which templates may have as their Origin.
func (v *VM) sourceIDs() []string {
	ids := []string{v.ID}
	for _, snapshot := range v.Snapshots().List() {
		ids = append(ids, snapshot.ID)
	}
	return ids
}

// removeReferences removes the expiry mark, the name and the templates of a VM that has gone.
func (v *VM) removeReferences(ctx context.Context, sourceIDs []string) error {
	// A sweep finds a mark or a link that stays.
	_ = v.home.removeStaleMark(ctx, v.ID)
	_ = v.home.releaseName(ctx, v.Name)
	return v.home.removeTemplatesOf(ctx, sourceIDs...)
}

// Trashed is a deleted VM that can still be recovered.
type Trashed struct {
	*VM
	Deleted time.Time
}

// Trashed lists the trash, the latest deletion first.
func (h Home) Trashed() []Trashed {
	var list []Trashed
	for _, v := range h.loadAll(trashDir) {
		if info, err := os.Stat(v.Dir); err == nil {
			list = append(list, Trashed{VM: v, Deleted: info.ModTime().UTC()})
		}
	}
	slices.SortFunc(list, func(a, b Trashed) int { return b.Deleted.Compare(a.Deleted) })
	return list
}

// FindTrashed is Find for a listing of the trash. Of several with one name it
// takes the latest.
func FindTrashed(trash []Trashed, name string) (Trashed, error) {
	var names []string
	for _, t := range trash {
		isIDPrefix := len(name) >= MinIDPrefix && strings.HasPrefix(t.ID, strings.ToLower(name))
		if strings.EqualFold(t.Name, name) || isIDPrefix {
			return t, nil
		}
		names = append(names, t.Name)
	}
	return Trashed{}, errdefs.New(api.CodeNotFound, "there is no %.80q in the trash", name).
		WithHint("%sSee the trash with `mirage ls --deleted` (vm_list with deleted).", suggest.Name(name, names))
}

// Recover brings a VM back from the trash under name. Its old expiry gives way to
// ttl, which is zero for none.
func (t Trashed) Recover(ctx context.Context, name string, ttl time.Duration) error {
	return t.home.commitWithName(ctx, name, t.ID, func() error {
		if t.home.hasVM(t.ID) {
			return errdefs.New(api.CodeNotFound, "%s has left the trash, since another call has recovered it", t.Name)
		}
		err := t.Update(func(r *Record) {
			r.Name = name
			r.Lifetime.TTLSeconds = int(ttl.Seconds())
			r.Lifetime.Expires = time.Time{}
			r.Lifetime.Lease = Lease{}
			r.beginWaitForStart()
		})
		if err != nil {
			return err
		}
		dir := t.home.path(keptDir, filepath.Base(t.Dir))
		if err := hostfs.Rename(t.Dir, dir); err != nil {
			return err
		}
		t.Dir = dir
		return nil
	})
}
