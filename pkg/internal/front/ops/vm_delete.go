package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMDelete, &definition[api.DeleteArgs, deletePlan, api.DeleteResult]{
		facts: op.Facts{
			Title: "Delete a VM",
			Description: "Delete a VM with its snapshots. It goes to a trash, from which a person can " +
				"recover it for 7 days by default. Its clones are unharmed. A running VM is refused " +
				"unless force is set; to keep the disk, use vm_stop instead. Requires confirm, except " +
				"for a dry_run, which changes nothing. Returns what was removed, or would be. A second " +
				"call answers not_found.",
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

type deletePlan struct {
	vmPlan[api.DeleteArgs]
	// forGood says that the VM does not go to the trash.
	forGood bool
}

func resolveDelete(_ context.Context, c *Call, args *api.DeleteArgs) (deletePlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return deletePlan{}, err
	}
	plan := deletePlan{vmPlan: onVM, forGood: skipsTrash(c, args.Purge) || v.Role != store.Kept}
	plan.Imply(deletionOf(c, v, args.Purge)[1:]...)
	if plan.forGood && !args.DryRun {
		forgotten, err := lossOfHiding(c, v)
		if err != nil {
			return plan, err
		}
		plan.AddRisks(lossOf(c, v.Owner, "the VM "+v.Name)...)
		plan.AddRisks(forgotten...)
	}
	if args.Force {
		plan.Imply(api.VMStop)
	}
	return plan, checkConfirmed(args.Confirm, args.DryRun)
}

func runDelete(ctx context.Context, c *Call, plan deletePlan) (api.DeleteResult, error) {
	how := forcedIf(plan.args.Force).unlessDryRun(plan.args.DryRun)
	return inTurn(ctx, c, plan.vm, how, func(c *Call, v *store.VM) (api.DeleteResult, error) {
		result := api.DeleteResult{RemovedVM: describeRemoved(v), DryRun: plan.args.DryRun}
		if !plan.forGood {
			until := time.Now().UTC().Add(c.Settings.TrashRetention)
			result.RecoverableUntil = until.Truncate(time.Second)
		}
		options := machine.RemoveOptions{Force: plan.args.Force, Purge: plan.forGood}
		if plan.args.DryRun {
			return result, machine.CheckRemove(v, options)
		}
		return result, c.VMs.Remove(ctx, v, options)
	})
}

func deleteInFleet(api.DeleteArgs) op.FleetView { return op.FleetView{RemovesVM: true} }

func describeRemoved(v *store.VM) api.RemovedVM {
	return api.RemovedVM{
		Name:      v.Name,
		ID:        v.ID,
		Snapshots: v.Snapshots().Names(),
		Bytes:     hostfs.Exclusive(v.Dir),
	}
}
