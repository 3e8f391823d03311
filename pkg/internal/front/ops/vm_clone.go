package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.VMClone, &definition[api.CloneArgs, clonePlan, api.CloneResult]{
		facts: op.Facts{
			Title: "Clone or fork a VM",
			Description: "Copy a VM or a snapshot into new, independent VMs, in a moment whatever its " +
				"size. A running source is forked: it pauses briefly, and each copy carries on with the " +
				"same processes in memory, under its own host name. Use it to try several things from one " +
				"state; to go back within one VM, use vm_snapshot. Copies inherit network rules, mounts, " +
				"defaults and services. All are made or none; a taken name is refused. Returns the new " +
				"VMs.",
			Toolset:   op.VM,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.UsesGuest,
			Sandbox:   op.InSandbox,
			Cost:      op.KeepsDisks,
			Route:     op.ToPlacement,
			OpenWorld: true,
			Unlisted: []string{
				"env", "user", "cwd", "labels", "services", "volumes", "writable",
				"disk_mb", "display", "nested", "rosetta", "audio", "microphone", "clipboard", "vnc",
				"lease_s", "lease_end",
			},
			Making: &making,
		},
		resolve:   resolveClone,
		run:       runClone,
		fleetView: cloneInFleet,
	})
}

// maxClones is the max of the argument count.
const maxClones = 1000

type clonePlan struct {
	op.Needs
	creation creation
	lifetime api.LifetimeArgs
	start    bool
}

func resolveClone(_ context.Context, c *Call, args *api.CloneArgs) (clonePlan, error) {
	plan := clonePlan{lifetime: args.LifetimeArgs, start: args.Start}
	settings, err := resolveSettings(c, args.MachineArgs)
	if err != nil {
		return plan, err
	}
	settings.defaults, err = resolveDefaults(args.DefaultsArgs, api.UnsetArgs{})
	if err != nil {
		return plan, err
	}
	plan.creation.settings = settings
	plan.creation.lease = args.LeaseArgs
	if err := plan.creation.resolve(c, &plan.Needs, &args.Source); err != nil {
		return plan, err
	}
	settings.defaults.needForNewVM(&plan.Needs)
	// The source is an image.
	if len(plan.VMs) == 0 {
		plan.Imply(api.VMCreate)
	}
	needNewVMs(c, &plan.Needs, args.LifetimeArgs, args.Start, args.Names()...)
	return plan, nil
}

func runClone(ctx context.Context, c *Call, plan clonePlan) (api.CloneResult, error) {
	made, err := plan.creation.create(ctx, c, plan.lifetime, plan.start, plan.Creates...)
	if err != nil {
		return api.CloneResult{}, err
	}
	result := api.CloneResult{PauseMS: milliseconds(made.Pause), Notices: made.Notices}
	for _, v := range made.VMs {
		result.VMs = append(result.VMs, summarize(v))
	}
	return result, nil
}

func cloneInFleet(args api.CloneArgs) op.FleetView {
	// The host refuses a count that is out of range.
	args.Count = min(max(args.Count, 0), maxClones)
	return op.FleetView{
		NewNames:  args.Names(),
		Placement: placementOf(args.Source, "", args.MachineArgs, args.Start),
	}
}
