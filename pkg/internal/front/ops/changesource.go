package ops

import (
	"context"
	"regexp"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// changeSource is where a plan finds the changes of a workspace: in a VM, in one of its
// snapshots, or in the trash.
type changeSource struct {
	// record is the workspace as it was when the call was judged.
	record vm.Workspace
	paths  workspace.Selection
	// Either files or item is set.
	files filesOf
	item  *store.Item
}

// resolveChanges looks up what a diff or an apply names. name becomes canonical.
func resolveChanges(c *Call, needs *op.Needs, name *string, paths []string) (source changeSource, err error) {
	source.files, err = planOnFiles(c, needs, name, "")
	if errdefs.Is(err, api.CodeNotFound) && looksLikeID.MatchString(*name) {
		item, err := findChanges(c, *name)
		if err != nil {
			return source, err
		}
		*name = item.ID
		return storedSource(needs, item, paths)
	}
	if err != nil {
		return source, err
	}
	bundle, err := source.files.bundle(c)
	if err != nil {
		return source, err
	}
	if bundle.Workspace == nil {
		return source, errNoWorkspace(*name)
	}
	source.record = *bundle.Workspace
	source.paths, err = workspace.Select(source.record, paths)
	return source, err
}

var looksLikeID = regexp.MustCompile(`^[0-9a-f]{8,16}$`)

// findChanges returns the kept changes that have an id.
func findChanges(c *Call, id string) (store.Item, error) {
	found, isThere := findItem(c, id)
	// What an apply has overwritten are the host's files, which only a person may read.
	mayRead := found.Kind == store.KeptChanges || (found.Kind == store.AppliedChanges && c.Client.IsPerson())
	if !isThere || !mayRead {
		return store.Item{}, errdefs.New(api.CodeNotFound, "there are no changes, and no VM, with the id %s", id).
			WithHint("The changes of a run are in the trash until that is emptied. " +
				"See it with `mirage ls --deleted` (vm_list with deleted).")
	}
	return found.Item, nil
}

func storedSource(needs *op.Needs, item store.Item, paths []string) (changeSource, error) {
	needTrash(needs, item.ID)
	// A rule about a VM holds for its changes too.
	needs.FormerVMs = []string{item.Source.VM}
	stored, err := workspace.ReadStored(item)
	if err != nil {
		return changeSource{}, err
	}
	vmID := stored.VMID
	if item.Kind == store.KeptChanges {
		vmID = item.Source.ID
	}
	needs.AddTarget(op.VMTarget, item.Source.VM, vmID)
	selection, err := workspace.Select(stored.Workspace, paths)
	return changeSource{record: stored.Workspace, paths: selection, item: &item}, err
}

// bundle returns the record of the VM or the snapshot.
func (of filesOf) bundle(c *Call) (vm.Bundle, error) {
	v, err := of.vm.load(c)
	if err != nil {
		return vm.Bundle{}, err
	}
	if of.snapshot.name == "" {
		return v.Bundle, nil
	}
	snapshot, err := of.snapshot.load(v)
	return snapshot.Bundle, err
}

// openedSource is a changeSource while a call reads it.
type openedSource struct {
	*workspace.Workspace
	changeSource
	// vm and agent are nil for changes in the trash. The call has the VM's turn.
	vm    *store.VM
	agent *agentclient.Client
}

// withSource runs use while nothing moves the source's base.
func withSource[Out any](
	ctx context.Context, c *Call, source changeSource, use func(openedSource) (Out, error),
) (Out, error) {
	var none Out
	if source.item != nil {
		opened, err := openWorkspace(c, source.record, "", vm.Config{})
		if err != nil {
			return none, err
		}
		defer opened.Close()
		return use(openedSource{Workspace: opened, changeSource: source})
	}
	return inTurn(ctx, c, source.files.vm, inOrder, func(c *Call, v *store.VM) (Out, error) {
		return withFiles(ctx, c, source.files, func(files guestFiles) (Out, error) {
			if err := checkSameWorkspace(source.record, files.Bundle.Workspace); err != nil {
				return none, err
			}
			opened, err := openWorkspace(c, *files.Bundle.Workspace, files.Dir, files.Bundle.Config)
			if err != nil {
				return none, err
			}
			defer opened.Close()
			return use(openedSource{Workspace: opened, changeSource: source, vm: v, agent: files.Client})
		})
	})
}

func (s openedSource) changes(ctx context.Context) (workspace.Changes, error) {
	if s.item != nil {
		return s.StoredChanges(*s.item, s.paths)
	}
	return s.GuestChanges(ctx, s.agent, s.paths)
}

// isFrozen reports whether the source never changes, and so has no base to move.
func (s changeSource) isFrozen() bool { return s.item != nil || s.files.snapshot.name != "" }

// origin says where the changes came from, by which an undo finds their apply.
func (s openedSource) origin() store.ChangeSource {
	if s.item != nil {
		return store.ChangeSource{ID: s.item.ID, VM: s.item.Source.VM, Owner: s.item.Source.Owner}
	}
	return store.ChangeSource{ID: s.vm.ID, Snapshot: s.files.snapshot.id, VM: s.vm.Name, Owner: s.vm.Owner}
}

// checkDigest refuses changes that are not those which the caller has read.
func checkDigest(digest, expected string) error {
	const shortest = 12
	if expected == "" || (len(expected) >= shortest && strings.HasPrefix(digest, expected)) {
		return nil
	}
	return errdefs.New(api.CodeConflict, "the changes are not the ones that were reviewed").
		WithHint("Nothing was changed. Read them again with `mirage diff` (vm_diff), for the same paths.")
}
