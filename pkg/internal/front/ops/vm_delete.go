package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMDelete, &definition[api.DeleteArgs, deletePlan, api.DeleteResult]{
		facts: op.Facts{
			Title: "Delete a VM",
			Description: "Delete a VM with its snapshots. It goes to a trash, from which a person can " +
				"recover it for 7 days by default. Its clones are unharmed. A running VM is refused " +
				"unless force is set; to keep the disk, use vm_stop instead. Requires confirm, except for " +
				"a dry_run. Returns what was removed, or would be. A second call answers not_found. To " +
				"keep the best of vm_clone's forks, use replace_with.",
			Toolset:    op.VM,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve:   resolveDelete,
		run:       runDelete,
		fleetView: deleteInFleet,
	})
}

// deletePlan has every VM that goes. One that gets a matching name after the gate has judged
// the plan stays.
type deletePlan struct {
	op.Needs
	args api.DeleteArgs
	vms  []vmRef
	// forGood says that they do not go to the trash.
	forGood bool
	// replacement is nil unless another VM takes the place of the one in vms.
	replacement *replacement
}

func resolveDelete(_ context.Context, c *Call, args *api.DeleteArgs) (deletePlan, error) {
	if err := checkDeleteArgs(*args); err != nil {
		return deletePlan{}, err
	}
	vms, err := findDeleted(c, args)
	if err != nil {
		return deletePlan{}, err
	}
	plan := deletePlan{forGood: skipsTrash(c, args.Purge) || vms[0].Role != store.Kept}
	if args.ReplaceWith != "" {
		plan.replacement, err = resolveReplacement(c, &plan.Needs, vms[0], args)
		if err != nil {
			return plan, err
		}
	}
	plan.args = *args
	for _, v := range vms {
		plan.vms = append(plan.vms, refTo(v))
		plan.AddVM(v)
		parts := op.Names(deletionOf(c, v, args.Purge)[1:]...)
		plan.Implies = append(plan.Implies, without(parts, plan.Implies)...)
	}
	if plan.forGood && !args.DryRun {
		forgotten, err := lossOfHiding(c, vms...)
		if err != nil {
			return plan, err
		}
		for _, v := range vms {
			plan.AddRisks(lossOf(c, v.Owner, "the VM "+v.Name)...)
		}
		plan.AddRisks(forgotten...)
	}
	if args.Force {
		plan.Imply(api.VMStop)
	}
	return plan, checkConfirmed(args.Confirm, args.DryRun)
}

func checkDeleteArgs(args api.DeleteArgs) error {
	switch {
	case args.Name == "" && args.Match == "":
		return errdefs.New(api.CodeInvalidArgument, "no VM was named").
			WithHint("Give a name, or a glob (match). An empty one never means all.")
	case args.Name != "" && args.Match != "":
		return errdefs.New(api.CodeInvalidArgument, "both name and match were given").
			WithHint("Leave one out.")
	case args.ReplaceWith != "" && (args.Match != "" || args.Purge):
		return errdefs.New(api.CodeInvalidArgument, "a VM takes the place of one other, which goes to the trash").
			WithHint("Give one name, and leave --purge (purge) out.")
	}
	return nil
}

// findDeleted returns at least one VM, and makes a name canonical.
func findDeleted(c *Call, args *api.DeleteArgs) ([]*store.VM, error) {
	if args.Match != "" {
		return findMatches(c, args.Match)
	}
	v, err := c.findVM(args.Name)
	if err != nil {
		return nil, err
	}
	args.Name = v.Name
	return []*store.VM{v}, nil
}

func runDelete(ctx context.Context, c *Call, plan deletePlan) (api.DeleteResult, error) {
	switch {
	case plan.replacement != nil:
		return runReplacement(ctx, c, plan)
	case plan.args.Match != "":
		return deleteMatches(ctx, c, plan)
	default:
		return deleteOne(ctx, c, plan, plan.vms[0])
	}
}

func deleteOne(ctx context.Context, c *Call, plan deletePlan, ref vmRef) (api.DeleteResult, error) {
	how := forcedIf(plan.args.Force).unlessDryRun(plan.args.DryRun)
	return inTurn(ctx, c, ref, how, func(c *Call, v *store.VM) (api.DeleteResult, error) {
		result := plan.describe(c, v)
		options := machine.RemoveOptions{Force: plan.args.Force, Purge: plan.forGood}
		if plan.args.DryRun {
			return result, machine.CheckRemove(v, options)
		}
		return result, c.VMs.Remove(ctx, v, options)
	})
}

// describe returns the result for a VM that is about to go.
func (p deletePlan) describe(c *Call, v *store.VM) api.DeleteResult {
	result := api.DeleteResult{RemovedVM: describeRemoved(c.Home.Forecast(), v), DryRun: p.args.DryRun}
	if !p.forGood {
		until := time.Now().UTC().Add(c.Settings.TrashRetention)
		result.RecoverableUntil = until.Truncate(time.Second)
	}
	return result
}

func deleteInFleet(args api.DeleteArgs) op.FleetView {
	return op.FleetView{RemovesVM: true, NeedsHost: args.Match != ""}
}

func describeRemoved(forecast *store.Forecast, v *store.VM) api.RemovedVM {
	return api.RemovedVM{
		Name:      v.Name,
		ID:        v.ID,
		Snapshots: v.Snapshots().Names(),
		Bytes:     forecast.OfVM(v),
	}
}
