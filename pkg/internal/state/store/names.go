package store

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MinIDPrefix is how much of an id must be given.
const MinIDPrefix = 8

// The folder names/ is an index of links from lower-case names to ids. A link
// counts only while the record that it leads to agrees, so one that a crash left
// behind is harmless.
func (h Home) nameLink(name string) string { return h.path("names", strings.ToLower(name)) }

func (h Home) byName(name string) *VM {
	if vm.CheckName(name) != nil {
		return nil
	}
	id, err := os.Readlink(h.nameLink(name))
	if err != nil {
		return nil
	}
	if v, err := h.Load(h.path("vms", id)); err == nil && strings.EqualFold(v.Name, name) {
		return v
	}
	return nil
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
func (h Home) Names() []string { return entries(h.path("names")) }

// CheckFree refuses a name that a VM has, before work is spent on it.
func (h Home) CheckFree(name string) error {
	if other := h.byName(name); other != nil {
		return errdefs.New(api.CodeAlreadyExists, "the VM %q exists already", other.Name).
			WithHint("Use it as it is, pick another name, or delete it with `mirage rm %s` (vm_delete).", other.Name)
	}
	return vm.CheckName(name)
}

// underName points a name at id and runs the commit that makes it true.
func (h Home) underName(ctx context.Context, name, id string, commit func() error) error {
	return h.withLock(ctx, h.path("names"), func() error {
		if other := h.byName(name); other != nil && other.ID == id {
			return commit()
		}
		if err := h.CheckFree(name); err != nil {
			return err
		}
		_ = os.Remove(h.nameLink(name))
		if err := os.Symlink(id, h.nameLink(name)); err != nil {
			return err
		}
		err := hostfs.Sync(h.path("names"))
		if err == nil {
			err = commit()
		}
		// A commit can fail after it has taken effect, when it syncs.
		if err != nil && h.byName(name) == nil {
			_ = os.Remove(h.nameLink(name))
		}
		return err
	})
}

// releaseName removes a name's link if no VM has that name.
func (h Home) releaseName(ctx context.Context, name string) error {
	return h.withLock(ctx, h.path("names"), func() error {
		if h.byName(name) == nil {
			_ = os.Remove(h.nameLink(name))
		}
		return nil
	})
}

// Rename gives a kept VM another name. undo gives the old one back, if that is still free.
func (v *VM) Rename(ctx context.Context, name string) (undo func() error, err error) {
	old := v.Name
	var undoRecord func() error
	err = v.rename(ctx, old, name, func() (err error) {
		undoRecord, err = v.Try(func(r *Record) error {
			r.Name = name
			return nil
		})
		return err
	})
	if err != nil {
		return nil, err
	}
	return func() error { return v.rename(context.WithoutCancel(ctx), name, old, undoRecord) }, nil
}

// rename runs a commit that changes the VM's name.
func (v *VM) rename(ctx context.Context, from, to string, commit func() error) error {
	if err := v.home.underName(ctx, to, v.ID, commit); err != nil {
		return err
	}
	_ = v.home.releaseName(ctx, from) // a link that stays is harmless, and a sweep finds it
	return nil
}

// Find returns the VM with this name, in any case, or id, or start of an id.
func (h Home) Find(name string) (*VM, error) {
	if v := h.byName(name); v != nil {
		return v, nil
	}
	prefix := strings.TrimPrefix(strings.ToLower(name), "run-")
	var found []*VM
	if len(prefix) >= MinIDPrefix {
		for _, dir := range append(h.folders("vms"), h.folders("scratch")...) {
			if !strings.HasPrefix(filepath.Base(dir), prefix) {
				continue
			}
			if v, err := h.Load(dir); err == nil && v.Listed() {
				found = append(found, v)
			}
		}
	}
	switch len(found) {
	case 0:
		return nil, errdefs.New(api.CodeNotFound, "there is no VM %.80q", name).
			WithHint("%sSee them with `mirage ls` (vm_list).", suggest.Name(name, h.Names()))
	case 1:
		return found[0], nil
	default:
		return nil, errdefs.New(api.CodeInvalidArgument, "%d VMs have an id that starts with %s", len(found), name).WithHint("Give more of the id.")
	}
}

// Listed reports whether users see the VM: it is theirs, or runs their command.
func (v *VM) Listed() bool {
	scratch := filepath.Dir(v.Dir) == v.home.path("scratch")
	return !scratch || v.Role == Run && v.Status.State.Live()
}

// List returns the VMs that users see, by name. A broken one hides no other.
func (h Home) List() []*VM {
	list := slices.DeleteFunc(append(h.loadAll("vms"), h.Scratch()...), func(v *VM) bool { return !v.Listed() })
	slices.SortFunc(list, func(a, b *VM) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// Scratch returns the VMs of runs, the spares and the helpers.
func (h Home) Scratch() []*VM { return h.loadAll("scratch") }

func (h Home) folders(parent string) []string {
	dirs := entries(h.path(parent))
	for i, name := range dirs {
		dirs[i] = h.path(parent, name)
	}
	return dirs
}

func (h Home) loadAll(parent string) []*VM {
	var list []*VM
	for _, dir := range h.folders(parent) {
		if v, err := h.Load(dir); err == nil {
			list = append(list, v)
		}
	}
	return list
}
