package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
)

func init() {
	register(api.FileCopy, &definition[api.FileCopyArgs, fileCopyPlan, api.CopyResult]{
		facts: op.Facts{
			Title: "Copy between the host and a VM",
			Description: "Copy a file or folder of any size between the host and a VM, or two VMs, as " +
				"docker cp does: into the target if that is an existing folder, and otherwise as the " +
				"target. End the source with /. for only a folder's content. Modes, times, links and " +
				"holes are kept. A copy in leaves out credential files such as .env. A copy out leaves " +
				"the host's .git, Git hooks and editor settings alone, and puts what it replaces in the " +
				"trash. For a project use workspace in vm_create, and for text at hand file_write. " +
				"Returns where the copy landed, and what was skipped or replaced.",
			Toolset:    op.Files,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Unlisted:   []string{"stream"},
		},
		resolve: resolveFileCopy,
		run:     runFileCopy,
		changes: changeOfCopy,
		relay:   relayFileCopy,
	})
}

type fileCopyPlan struct {
	filesPlan[api.FileCopyArgs]
	// copy is set if the other side is a path of the host, and to if it is a VM.
	copy *hostCopy
	to   vmRef
}

func resolveFileCopy(_ context.Context, c *Call, args *api.FileCopyArgs) (fileCopyPlan, error) {
	if err := checkCopySides(*args); err != nil {
		return fileCopyPlan{}, err
	}
	if args.ToVM != "" {
		return resolveCopyBetweenVMs(c, args)
	}
	onVM, err := planReading(c, args, &args.Name, args.Snapshot)
	if err != nil {
		return fileCopyPlan{}, err
	}
	return planHostSide(c, onVM)
}

func changeOfCopy(plan fileCopyPlan) guestChange {
	switch {
	case plan.args.ToVM != "":
		return guestChange{vm: plan.to, text: plan.args.ToPath}
	case plan.args.Direction == api.CopyIn:
		return guestChange{vm: plan.files.vm, text: plan.args.GuestPath}
	default:
		return guestChange{}
	}
}

// checkCopySides refuses arguments that do not say where a copy begins and ends.
func checkCopySides(args api.FileCopyArgs) error {
	invalid := func(problem, hint string) error {
		return errdefs.New(api.CodeInvalidArgument, "%s", problem).WithHint("%s", hint)
	}
	toVM := args.ToVM != "" || args.ToPath != ""
	switch {
	case args.Snapshot != "" && args.Direction == api.CopyIn:
		return invalid("a snapshot never changes, so nothing can be copied into one", "Copy into the VM itself.")
	case toVM && (args.ToVM == "" || args.ToPath == "" || args.Direction != api.CopyOut):
		return invalid("a copy to another VM needs to_vm, to_path and the direction out", "Give all three.")
	case toVM && (args.HostPath != "" || args.Stream != ""):
		return invalid("a copy goes to the host or to another VM, not to both", "Leave out host_path or to_vm.")
	case !toVM && args.HostPath == "":
		return invalid("host_path is required", "To copy to another VM, give to_vm and to_path instead.")
	case args.HostPath == "-" && args.Stream == "":
		return invalid("only the command line can copy a stream", "For a file with that name, write ./-.")
	case (toVM || args.Stream != "") && (args.DryRun || len(args.Writable) > 0):
		return invalid("dry_run and writable are for a copy out to a path of the host", "Leave them out.")
	}
	return checkGuestPath(args.ToPath)
}

// planHostSide completes the plan of a copy to or from the host.
func planHostSide(c *Call, onVM filesPlan[api.FileCopyArgs]) (fileCopyPlan, error) {
	args := onVM.args
	plan := fileCopyPlan{filesPlan: onVM}
	if args.Stream != "" {
		err := resolveStreamCopy(c, &plan.Needs, args)
		return plan, err
	}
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
	if plan.args.ToVM != "" {
		return copyBetweenVMs(ctx, c, plan)
	}
	if err := plan.checkHostSide(c); err != nil {
		return api.CopyResult{}, err
	}
	if plan.args.Direction == api.CopyIn {
		return withGuest(ctx, c, plan.files.vm, func(guest *machine.Guest) (api.CopyResult, error) {
			return plan.copyWithHost(ctx, c, guest.Client)
		})
	}
	return withFiles(ctx, c, plan.files, func(guest guestFiles) (api.CopyResult, error) {
		if err := guest.checkOutsideVolumes(plan.args.GuestPath); err != nil {
			return api.CopyResult{}, err
		}
		result, err := plan.copyWithHost(ctx, c, guest.Client)
		result.Notices = append(result.Notices, guest.explainAbsentMount(plan.args.GuestPath)...)
		return result, guest.explainMiss(plan.args.GuestPath, err)
	})
}

func (p fileCopyPlan) checkHostSide(c *Call) error {
	if p.copy == nil {
		return nil
	}
	return p.copy.check(c)
}

func (p fileCopyPlan) copyWithHost(ctx context.Context, c *Call, agent *agentclient.Client) (api.CopyResult, error) {
	if p.copy == nil {
		return copyStream(ctx, c, agent, p.args)
	}
	outcome, err := p.copy.run(ctx, c, agent)
	return outcome.Result, err
}

// relayFileCopy copies the front's files. The host only lends the guest's agent, and its
// gate judges that as vm_tunnel.
func relayFileCopy(ctx context.Context, r Relay, args api.FileCopyArgs) (op.Result, error) {
	if err := checkCopySides(args); err != nil {
		return op.Result{}, err
	}
	if args.ToVM != "" {
		return relayCopyBetweenVMs(ctx, r, args)
	}
	if args.Snapshot != "" {
		return op.Result{}, errdefs.New(api.CodeUnsupported, "a fleet's front copies only from a VM that runs").
			WithHint("Read the file with `mirage file read` (file_read), or copy it to a VM on the same host.")
	}
	resolve := func(_ context.Context, c *Call, args *api.FileCopyArgs) (fileCopyPlan, error) {
		onVM := filesPlan[api.FileCopyArgs]{args: *args}
		onVM.VMs = []string{args.Name}
		return planHostSide(c, onVM)
	}
	run := func(ctx context.Context, c *Call, plan fileCopyPlan) (api.CopyResult, error) {
		if err := plan.checkHostSide(c); err != nil {
			return api.CopyResult{}, err
		}
		if plan.args.Direction == api.CopyIn {
			return plan.copyWithHost(ctx, c, r.agentForCopyIn(c, plan.args.Name, plan.args.GuestPath))
		}
		return plan.copyWithHost(ctx, c, r.agentOf(plan.args.Name))
	}
	return runFrontHalf(ctx, r, resolve, run)
}
