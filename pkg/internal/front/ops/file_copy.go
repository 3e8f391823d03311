package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.FileCopy, &definition[api.FileCopyArgs, fileCopyPlan, api.CopyResult]{
		facts: op.Facts{
			Title: "Copy between the host and a VM",
			Description: "Copy a file or a folder of any size between the host and a running VM, as " +
				"docker cp does: into the target if that is an existing folder, and otherwise as the " +
				"target. End the source with /. to copy only a folder's content. Modes, times, links and " +
				"holes are kept. A copy in leaves out credential files such as .env. A copy out leaves " +
				"the host's .git, Git hooks and editor settings alone, and puts each file that it " +
				"replaces in the trash. For text at hand use file_write. Returns where the copy landed, " +
				"and what was skipped or replaced.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
		},
		resolve: resolveFileCopy,
		run:     runFileCopy,
		relay:   relayFileCopy,
	})
}

type fileCopyPlan struct {
	vmPlan[api.FileCopyArgs]
	copy *hostCopy
}

func resolveFileCopy(_ context.Context, c *Call, args *api.FileCopyArgs) (fileCopyPlan, error) {
	inGuest, err := planInGuest(c, args, &args.Name)
	if err != nil {
		return fileCopyPlan{}, err
	}
	return planFileCopy(c, inGuest)
}

func planFileCopy(c *Call, onVM vmPlan[api.FileCopyArgs]) (fileCopyPlan, error) {
	args := onVM.args
	plan := fileCopyPlan{vmPlan: onVM}
	plan.copy = &hostCopy{
		direction: args.Direction,
		host:      args.HostPath,
		guest:     args.GuestPath,
		filter:    filterOf(args.FilterArgs),
		writable:  args.Writable,
		dryRun:    args.DryRun,
	}
	err := plan.copy.resolve(c, &plan.Needs)
	return plan, err
}

func runFileCopy(ctx context.Context, c *Call, plan fileCopyPlan) (api.CopyResult, error) {
	if err := plan.copy.check(c); err != nil {
		return api.CopyResult{}, err
	}
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.CopyResult, error) {
		outcome, err := plan.copy.run(ctx, c, guest.Client)
		return outcome.Result, err
	})
}

// relayFileCopy copies the front's files. The host only lends the guest's agent, and its
// gate judges that as vm_tunnel.
func relayFileCopy(ctx context.Context, r Relay, _ api.FileCopyArgs) (op.Result, error) {
	resolve := func(_ context.Context, c *Call, args *api.FileCopyArgs) (fileCopyPlan, error) {
		onVM := vmPlan[api.FileCopyArgs]{args: *args}
		onVM.VMs = []string{args.Name}
		return planFileCopy(c, onVM)
	}
	run := func(ctx context.Context, c *Call, plan fileCopyPlan) (api.CopyResult, error) {
		if err := plan.copy.check(c); err != nil {
			return api.CopyResult{}, err
		}
		outcome, err := plan.copy.run(ctx, c, r.agentOf(plan.args.Name))
		return outcome.Result, err
	}
	return runFrontHalf(ctx, r, resolve, run)
}
