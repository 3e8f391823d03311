package store

import (
	"context"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// namesDir is an index of symbolic links from lower-case names to ids. A link counts only while
// the record that it leads to agrees, so one that a crash left behind is harmless.

func (h Home) nameLink(name string) string { return h.path(namesDir, strings.ToLower(name)) }

// byName returns the kept VM with a name, in any case, or nil.
func (h Home) byName(name string) *VM {
	if vm.CheckName(name) != nil {
		return nil
	}
	id, err := os.Readlink(h.nameLink(name))
	if err != nil {
		return nil
	}
	v, err := h.Load(h.path(keptDir, id))
	if err != nil || !strings.EqualFold(v.Name, name) {
		return nil
	}
	return v
}

// nameOf recovers the name of a VM whose record cannot be read.
func (h Home) nameOf(id string) string {
	for _, name := range h.Names() {
		if target, _ := os.Readlink(h.nameLink(name)); target == id {
			return name
		}
	}
	return id
}

// Names lists the names of the kept VMs in lower case, without reading a record.
func (h Home) Names() []string { return entries(h.path(namesDir)) }

// CheckFree refuses a name that is invalid or that a VM has, before work is spent on it.
func (h Home) CheckFree(name string) error {
	if other := h.byName(name); other != nil {
		return errdefs.New(api.CodeAlreadyExists, "the VM %q exists already", other.Name).
			WithHint("Use it as it is, pick another name, or delete it with `mirage rm %s` (vm_delete).", other.Name)
	}
	return vm.CheckName(name)
}

// commitWithName links a free name to id, and then runs the commit that gives the VM's
// record that name.
func (h Home) commitWithName(ctx context.Context, name, id string, commit func() error) error {
	return h.withNamesLock(ctx, func() (err error) {
		if holder := h.byName(name); holder != nil && holder.ID == id {
			return commit() // at most the case changes
		}
		if err := h.CheckFree(name); err != nil {
			return err
		}
		_ = os.Remove(h.nameLink(name)) // a crash may have left one
		if err := os.Symlink(id, h.nameLink(name)); err != nil {
			return err
		}
		// A commit can fail after it has taken effect, when it syncs. The link then stays.
		defer func() {
			if err != nil {
				h.unlinkIfUnused(name)
			}
		}()
		if err := hostfs.Sync(h.path(namesDir)); err != nil {
			return err
		}
		return commit()
	})
}

// releaseName removes a name's link if no VM has that name.
func (h Home) releaseName(ctx context.Context, name string) error {
	return h.withNamesLock(ctx, func() error {
		h.unlinkIfUnused(name)
		return nil
	})
}

// unlinkIfUnused needs the lock of the names.
func (h Home) unlinkIfUnused(name string) {
	if h.byName(name) == nil {
		_ = os.Remove(h.nameLink(name))
	}
}

// Rename gives a kept VM another name. undo gives the old one back, if that is still free.
func (v *VM) Rename(ctx context.Context, name string) (undo func() error, err error) {
	oldName := v.Name
	var undoRecord func() error
	err = v.moveName(ctx, oldName, name, func() (err error) {
		undoRecord, err = v.UpdateWithUndo(func(r *Record) error {
			r.Name = name
			return nil
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return func() error { return v.moveName(context.WithoutCancel(ctx), name, oldName, undoRecord) }, nil
}

// moveName runs a commit that changes the VM's name, and keeps the index in step.
func (v *VM) moveName(ctx context.Context, from, to string, commit func() error) error {
	if err := v.home.commitWithName(ctx, to, v.ID, commit); err != nil {
		return err
	}
	_ = v.home.releaseName(ctx, from) // a link that stays is harmless, and a sweep finds it
	return nil
}
