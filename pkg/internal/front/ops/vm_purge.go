package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMPurge, &definition[api.PurgeArgs, purgePlan, api.PurgeResult]{
		facts: op.Facts{
			Title: "Empty the trash",
			Description: "Remove deleted VMs, snapshots, volumes and replaced host files from the trash for " +
				"good and free their space: one by name or id, or all. After this vm_recover cannot " +
				"bring them back, so a person approves it for what you did not make. Requires confirm, " +
				"except for a dry_run. Returns what was removed, or would be.",
			Toolset:    op.Manage,
			Effect:     op.Destroy,
			AmountsTo:  op.Names(api.VMDelete),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToFrontThenChosen,
			Idempotent: true,
			NeverEmpty: []string{"name"},
		},
		resolve: resolvePurge,
		run:     runPurge,
	})
}

// purgePlan lists what goes. Whatever reaches the trash after the gate has judged it stays.
type purgePlan struct {
	op.Needs
	vms    []store.Trashed
	items  []trashItem
	dryRun bool
}

func resolvePurge(_ context.Context, c *Call, args *api.PurgeArgs) (purgePlan, error) {
	plan := purgePlan{dryRun: args.DryRun}
	if err := plan.choose(c, args.Name); err != nil {
		return plan, err
	}
	takesSnapshots := false
	for _, deleted := range plan.vms {
		needTrash(&plan.Needs, deleted.ID)
		plan.VMs = append(plan.VMs, deleted.Name)
		if len(deleted.Snapshots().Names())+len(deleted.Items()) > 0 {
			takesSnapshots = true
		}
	}
	for _, item := range plan.items {
		needTrash(&plan.Needs, item.ID)
		if item.vm != nil {
			plan.VMs = append(plan.VMs, item.vm.Name)
			takesSnapshots = true
		}
	}
	if takesSnapshots {
		plan.Imply(api.SnapshotDelete)
	}
	if !args.DryRun {
		if err := plan.addLosses(c); err != nil {
			return plan, err
		}
	}
	return plan, checkConfirmed(args.Confirm, args.DryRun)
}

// choose takes what has a name or an id, or all of the trash for "".
func (p *purgePlan) choose(c *Call, name string) error {
	if name == "" {
		p.vms = visibleTrash(c)
		p.items = visibleItems(c)
		return nil
	}
	if item, found := findItem(c, name); found {
		p.items = []trashItem{item}
		return nil
	}
	deleted, err := store.FindTrashed(visibleTrash(c), name)
	if err != nil {
		item, found := findDeletedVolume(c, name)
		if !found {
			return err
		}
		p.items = []trashItem{item}
		return nil
	}
	p.vms = []store.Trashed{deleted}
	return nil
}

func (p *purgePlan) addLosses(c *Call) error {
	var others []string
	var vms []*store.VM
	forecast := c.Home.Forecast()
	for _, deleted := range p.vms {
		vms = append(vms, deleted.VM)
		if !c.owns(deleted.Owner) {
			others = append(others, "the VM "+deleted.Name)
		}
	}
	for _, item := range p.items {
		// What an apply overwrote is the person's, whoever made the apply.
		if c.owns(item.owner()) && (item.Kind != store.AppliedChanges || c.Client.IsPerson()) {
			continue
		}
		for _, entry := range item.describe(c, forecast) {
			others = append(others, fmt.Sprintf("the %s %s", entry.Kind, entry.Name))
		}
	}
	if len(others) > 0 {
		p.AddRisks(op.NewRisk(config.RiskLoss,
			"Remove from the trash, for good, what the agent did not make: %s.", op.Enumerate(others)))
	}
	forgotten, err := lossOfHiding(c, vms...)
	if err != nil {
		return err
	}
	p.AddRisks(forgotten...)
	return nil
}

// runPurge goes on after a failure, so that one damaged thing does not keep the rest.
func runPurge(ctx context.Context, c *Call, plan purgePlan) (api.PurgeResult, error) {
	result := api.PurgeResult{DryRun: plan.dryRun}
	// With one forecast for all, the figures add up to what is freed.
	forecast := c.Home.Forecast()
	for _, item := range plan.items {
		result.Items = append(result.Items, item.describe(c, forecast)...)
	}
	for _, deleted := range plan.vms {
		result.VMs = append(result.VMs, describeRemoved(forecast, deleted.VM))
	}
	if plan.dryRun {
		return result, nil
	}

	var failures []error
	for _, item := range plan.items {
		if item.Kind == store.ReplacedFiles {
			failures = append(failures, item.PurgeFiles(ctx, item.files...))
		} else {
			failures = append(failures, item.Purge(ctx))
		}
	}
	for _, deleted := range plan.vms {
		failures = append(failures, deleted.Destroy(ctx))
	}
	return result, errors.Join(failures...)
}
