package ops

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// resolveUndo finds the last apply of what the arguments name. That can be a VM which has been
// deleted since, or the apply's own id.
func resolveUndo(c *Call, needs *op.Needs, args *api.ApplyArgs) (changeSource, error) {
	name, _, _ := strings.Cut(args.Name, "@")
	isMeant := appliesOf(c, name)
	items := visibleItems(c)
	i := slices.IndexFunc(items, func(t trashItem) bool {
		// An undo can itself be undone, but only by its id. Otherwise a second undo would be a redo.
		return t.Kind == store.AppliedChanges && isMeant(t.Item) && (t.Source.ID != "" || strings.HasPrefix(t.ID, name))
	})
	if i < 0 {
		return changeSource{}, errdefs.New(api.CodeNotFound, "there is no apply of %.80q to undo", args.Name).
			WithHint("Each can be undone once, for as long as it is in the trash. " +
				"See that with `mirage ls --deleted` (vm_list with deleted).")
	}
	return storedSource(needs, items[i].Item, args.Paths)
}

// appliesOf returns a test of whether an apply came from what has a name. People use one name
// for VM after VM, and an undo must not reach back to the work of an earlier one.
func appliesOf(c *Call, name string) func(store.Item) bool {
	var ids []string
	if v, err := c.findVM(name); err == nil {
		ids = append(ids, v.ID)
		// A fork that has taken the place of another VM answers for that one too.
		for _, old := range visibleTrash(c) {
			if strings.EqualFold(old.Name, v.Name) && old.Deleted.After(v.Created) {
				ids = append(ids, old.ID)
			}
		}
	} else if named, found := findItem(c, name); found {
		ids = append(ids, named.ID)
	} else if old, err := store.FindTrashed(visibleTrash(c), name); err == nil {
		ids = append(ids, old.ID)
	} else {
		return func(item store.Item) bool { return strings.EqualFold(item.Source.VM, name) }
	}
	return func(item store.Item) bool {
		return slices.Contains(ids, item.ID) || slices.Contains(ids, item.Source.ID)
	}
}

// runUndo needs no guest. If the VM is still there, its base goes back too.
func runUndo(ctx context.Context, c *Call, plan *applyPlan) (api.ApplyResult, error) {
	source := plan.source
	stored, err := workspace.ReadStored(*source.item)
	if err != nil {
		return api.ApplyResult{}, err
	}
	undo := func(c *Call, v *store.VM) (api.ApplyResult, error) {
		record, dir := source.record, ""
		if v != nil && checkSameWorkspace(record, v.Workspace) == nil {
			record = *v.Workspace
			dir = v.Dir
		} else {
			v = nil
		}
		opened, err := openWorkspace(c, record, dir, vm.Config{})
		if err != nil {
			return api.ApplyResult{}, err
		}
		defer opened.Close()
		if err := checkSteady(c, record.Host); err != nil {
			return api.ApplyResult{}, err
		}
		outcome, err := opened.Undo(ctx, *source.item, source.paths, workspace.ApplyOptions{
			DryRun: plan.args.DryRun,
			Force:  plan.args.Force,
			VM:     v,
			Source: store.ChangeSource{VM: source.item.Source.VM, Owner: source.item.Source.Owner},
		})
		if err != nil {
			return api.ApplyResult{}, err
		}
		return describeApply(c, plan, outcome)
	}

	ref := vmRef{id: stored.VMID, name: source.item.Source.VM}
	if _, err := ref.load(c); stored.VMID == "" || err != nil {
		return undo(c, nil)
	}
	return inTurn(ctx, c, ref, inOrder, undo)
}
