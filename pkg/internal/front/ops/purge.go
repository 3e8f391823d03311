package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Purge is vm_purge.
var Purge = &def[PurgeArgs, PurgeResult]{
	Info: op.Info{
		Name: "vm_purge", Title: "Empty the trash", Toolset: op.Manage, Effect: op.Destroy, Idempotent: true,
		NeverEmpty: []string{"name"},
		Description: "Remove deleted VMs, snapshots and replaced host files from the trash for good and free their space: one by name or id, or all. " +
			"After this vm_recover cannot bring them back, so a person approves it for what you did not make. Requires confirm, except for a " +
			"dry_run. Returns what was removed, or would be.",
	},
	Resolve: resolvePurge,
	Run:     purge,
}

// PurgeArgs are the arguments of vm_purge.
type PurgeArgs struct {
	Name    string `json:"name,omitempty" desc:"An id from the trash, or a deleted VM's name. Default: all of the trash." pattern:"name"`
	Confirm bool   `json:"confirm,omitempty" desc:"Must be true to purge. It guards against slips."`
	DryRun  bool   `json:"dry_run,omitempty" desc:"Only report what would be purged."`

	// What the gate has judged is what goes, whatever reaches the trash meanwhile.
	vms   []store.Trashed
	items []trashed
}

// PurgeResult is the result of vm_purge.
type PurgeResult struct {
	VMs    []Removed     `json:"vms" desc:"The VMs that are gone for good."`
	Items  []TrashedItem `json:"items,omitempty" desc:"The snapshots, states and host files that are."`
	DryRun bool          `json:"dry_run" desc:"Whether nothing was changed."`
}

func resolvePurge(_ context.Context, c *call, in *PurgeArgs) (needs op.Needs, err error) {
	if in.Name == "" {
		in.vms, in.items = visibleTrash(c), visibleItems(c)
	} else if item, isItem := findItem(c, in.Name); isItem {
		in.items = []trashed{item}
	} else {
		t, err := findTrashed(c, in.Name)
		if err != nil {
			return needs, err
		}
		in.vms = []store.Trashed{t}
	}

	var others []string
	var vms []*store.VM
	for _, t := range in.vms {
		vms = append(vms, t.VM)
		pinTrash(c, t.ID)
		needs.VMs = append(needs.VMs, t.Name)
		if len(t.Snapshots().Names())+len(t.Items()) > 0 {
			needs.Implies = []string{"snapshot_delete"}
		}
		if t.Owner != c.Client.Owner() {
			others = append(others, "the VM "+t.Name)
		}
	}
	for _, item := range in.items {
		pinTrash(c, item.ID)
		if item.vm != nil {
			needs.VMs = append(needs.VMs, item.vm.Name)
			needs.Implies = []string{"snapshot_delete"}
		}
		if item.owner() != c.Client.Owner() {
			for _, described := range item.describe(c) {
				others = append(others, fmt.Sprintf("the %s %s", described.Kind, described.Name))
			}
		}
	}
	if len(others) > 0 && !in.DryRun {
		needs.Risks = []op.Risk{op.NewRisk(config.RiskLoss, "Remove from the trash, for good, what the agent did not make: %s.", op.Enumerate(others))}
	}
	if !in.DryRun {
		forgotten, err := lossOfHiding(c, vms...)
		if err != nil {
			return needs, err
		}
		needs.Risks = append(needs.Risks, forgotten...)
	}
	return needs, confirmed(in.Confirm, in.DryRun)
}

func purge(ctx context.Context, c *call, in PurgeArgs) (result PurgeResult, err error) {
	result.DryRun = in.DryRun
	for _, item := range in.items {
		result.Items = append(result.Items, item.describe(c)...)
		switch {
		case in.DryRun:
		case item.vm == nil:
			err = errors.Join(err, item.PurgeFiles(ctx, item.files...))
		default:
			err = errors.Join(err, item.Purge(ctx))
		}
	}
	for _, t := range in.vms {
		result.VMs = append(result.VMs, removed(t.VM))
		if !in.DryRun {
			err = errors.Join(err, t.Destroy(ctx))
		}
	}
	return result, err
}
