package store

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// MinIDPrefix is how much of an id must be given.
const MinIDPrefix = 8

// Find returns the VM with this name, in any case, or id, or start of an id.
func (h Home) Find(name string) (*VM, error) {
	if v := h.byName(name); v != nil {
		return v, nil
	}
	found := h.byIDPrefix(strings.TrimPrefix(strings.ToLower(name), runPrefix))
	switch len(found) {
	case 0:
		return nil, errdefs.New(api.CodeNotFound, "there is no VM %.80q", name).
			WithHint("%sSee them with `mirage ls` (vm_list).", suggest.Name(name, h.Names()))
	case 1:
		return found[0], nil
	default:
		return nil, errdefs.New(api.CodeInvalidArgument, "%d VMs have an id that starts with %s", len(found), name).
			WithHint("Give more of the id.")
	}
}

func (h Home) byIDPrefix(prefix string) []*VM {
	if len(prefix) < MinIDPrefix {
		return nil
	}
	var found []*VM
	for _, dir := range h.foldersIn(keptDir, scratchDir) {
		if !strings.HasPrefix(filepath.Base(dir), prefix) {
			continue
		}
		if v, err := h.Load(dir); err == nil && v.Listed() {
			found = append(found, v)
		}
	}
	return found
}

// ByID returns the VM with exactly this id. Find would prefer one that has it as its name.
func (h Home) ByID(id string) (*VM, error) {
	// The check keeps a path out.
	if vm.CheckName(id) == nil {
		for _, parent := range []string{keptDir, scratchDir} {
			if v, err := h.Load(h.path(parent, id)); err == nil && v.Listed() {
				return v, nil
			}
		}
	}
	return nil, errdefs.New(api.CodeNotFound, "there is no VM with the id %.80q", id)
}

// hasVM reports whether a kept or scratch VM has this id.
func (h Home) hasVM(id string) bool {
	return id != "" && (pathExists(h.path(keptDir, id)) || pathExists(h.path(scratchDir, id)))
}

// Listed reports whether users see the VM: it is theirs, or runs their command.
func (v *VM) Listed() bool {
	if !v.inScratchDir() {
		return true
	}
	return v.Role == Run && v.Status.State.Live()
}

// inScratchDir does not ask the record for the role, since that may be broken.
func (v *VM) inScratchDir() bool { return filepath.Dir(v.Dir) == v.home.ScratchDir() }

// List returns the VMs that users see, by name. It includes the broken ones.
func (h Home) List() []*VM {
	list := slices.DeleteFunc(h.loadAll(keptDir, scratchDir), func(v *VM) bool { return !v.Listed() })
	slices.SortFunc(list, func(a, b *VM) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// Scratch returns the VMs of runs, the spares and the helpers.
func (h Home) Scratch() []*VM { return h.loadAll(scratchDir) }

// loadAll returns the VMs in some of the home's folders.
func (h Home) loadAll(parents ...string) []*VM {
	var list []*VM
	for _, dir := range h.foldersIn(parents...) {
		if v, err := h.Load(dir); err == nil {
			list = append(list, v)
		}
	}
	return list
}

// VMsWithFile returns the VMs that have a link to a frozen file, unlisted ones included. It
// reads only their records, and nothing at all if the file has no other link.
func (h Home) VMsWithFile(path string) []*VM {
	if info, err := os.Stat(path); err == nil && hasOneName(info) {
		return nil
	}
	var holders []*VM
	for _, dir := range h.foldersIn(keptDir, scratchDir) {
		if !pathExists(filepath.Join(dir, filepath.Base(path))) {
			continue
		}
		if v, err := h.Load(dir); err == nil {
			holders = append(holders, v)
		}
	}
	return holders
}
