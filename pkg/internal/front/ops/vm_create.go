package ops

import (
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
)

func init() {
	register(api.VMCreate, &definition[api.CreateArgs, createPlan, api.CreateResult]{
		facts: op.Facts{
			Title: "Create a VM",
			Description: "Create a named VM whose disk lasts until vm_delete. To work on a project, give " +
				"workspace: the VM gets a copy, vm_diff shows what changed, and vm_apply brings that " +
				"home. For one command, vm_run is simpler; to copy a VM, use vm_clone. With start, it " +
				"returns when vm_exec can be called. A name that is taken is refused. If only the start " +
				"fails, a VM without workspace or copy_in stays. A slow download or install returns a " +
				"job.",
			Toolset:   op.VM,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.UsesGuest,
			Sandbox:   op.InSandbox,
			Cost:      op.KeepsDisks,
			Route:     op.ToPlacement,
			OpenWorld: true,
			Unlisted:  []string{"audio", "microphone", "clipboard", "gitignore", "warm", "lease_s", "lease_end"},
			Making:    &making,
		},
		resolve:   resolveCreate,
		run:       runCreate,
		fleetView: createInFleet,
		relay:     relayCreate,
	})
}

// createPlan has either a source or a medium.
type createPlan struct {
	op.Needs
	args        api.CreateArgs
	fromSource  *creation
	fromMedium  *installation
	workspace   *workspaceRequest
	copies      runCopies
	ports       newPorts
	checkpoints checkpointSetting
}

func resolveCreate(_ context.Context, c *Call, args *api.CreateArgs) (createPlan, error) {
	var plan createPlan
	hasMedium := args.MediumArgs != (api.MediumArgs{})
	if args.Init != "" && hasMedium {
		return plan, errInitNeedsImage()
	}
	if hasMedium && (args.Warm || args.LeaseArgs != api.LeaseArgs{}) {
		return plan, errdefs.New(api.CodeInvalidArgument, "a system that is installed cannot start warm or have a lease").
			WithHint("Create it first, and use it as the image of another VM.")
	}
	if err := oci.CheckInit(args.Init); err != nil {
		return plan, err
	}
	if hasMedium {
		if err := checkMedium(*args); err != nil {
			return plan, err
		}
	}
	settings, err := resolveSettings(c, args.MachineArgs)
	if err != nil {
		return plan, err
	}
	settings.defaults, err = resolveDefaults(args.DefaultsArgs, api.UnsetArgs{})
	if err != nil {
		return plan, err
	}
	plan.checkpoints = resolveCheckpoints(c, &plan.Needs, args.CheckpointsArg, nil)

	if hasMedium {
		plan.fromMedium = &installation{settings: settings}
		err = plan.fromMedium.resolve(c, &plan.Needs, args)
	} else {
		plan.fromSource = &creation{
			settings:    settings,
			arch:        args.Arch,
			init:        args.Init,
			checkpoints: plan.checkpoints.after(),
			lease:       args.LeaseArgs,
			warm:        args.Warm,
		}
		err = plan.fromSource.resolve(c, &plan.Needs, &args.Image)
	}
	if err != nil {
		return plan, err
	}
	settings.defaults.needForNewVM(&plan.Needs)
	if err := checkSetUp(*args, *plan.Config); err != nil {
		return plan, err
	}
	plan.workspace, err = resolveWorkspace(c, &plan.Needs, &args.Workspace, args.Exclude)
	if err != nil {
		return plan, err
	}
	copyArgs := api.RunCopyArgs{CopyIn: args.CopyIn, Exclude: args.Exclude, Gitignore: args.Gitignore}
	plan.copies, err = planRunCopies(c, &plan.Needs, api.RunArgs{RunCopyArgs: copyArgs})
	if err != nil {
		return plan, err
	}
	plan.ports, err = parsePorts(args.Ports)
	if err != nil {
		return plan, err
	}
	plan.ports.need(&plan.Needs, "the VM "+args.Name)
	needNewVMs(c, &plan.Needs, args.LifetimeArgs, args.Start || plan.writesFiles(), args.Name)
	plan.args = *args
	return plan, nil
}

func runCreate(ctx context.Context, c *Call, plan createPlan) (api.CreateResult, error) {
	ofHost, err := plan.checkpoints.checkHost(ctx, c, plan.Config.Hardware)
	if err != nil {
		return api.CreateResult{}, err
	}
	var result api.CreateResult
	if plan.writesFiles() || len(plan.ports) > 0 {
		result, err = createAndSetUp(ctx, c, plan)
	} else {
		result.VMResult, err = plan.create(ctx, c, plan.args)
	}
	result.Notices = slices.Concat(result.Notices, ofHost, plan.checkpoints.mountNotices(nil, plan.Config.Mounts))
	return result, err
}

func (p createPlan) create(ctx context.Context, c *Call, args api.CreateArgs) (api.VMResult, error) {
	if p.fromMedium != nil {
		return p.fromMedium.create(ctx, c, args)
	}
	made, err := p.fromSource.create(ctx, c, args.LifetimeArgs, args.Start, args.Name)
	if err != nil {
		return api.VMResult{}, err
	}
	return vmResult(made.VMs[0], made.Notices...), nil
}

func relayCreate(ctx context.Context, r Relay, args api.CreateArgs) (op.Result, error) {
	if args.Workspace != "" {
		return op.Result{}, refuseInFleet()
	}
	if len(args.Ports) > 0 {
		return op.Result{}, refusePortsInFleet()
	}
	// A caller that names the host means that host's files, as for a run.
	if len(args.CopyIn) > 0 && r.Request.Host == "" {
		return op.Result{}, errdefs.New(api.CodeUnsupported, "in a fleet, a new VM cannot get this machine's files").
			WithHint("Create and start it, and then copy them with `mirage cp` (file_copy).")
	}
	return r.Host.Call(ctx, r.Request)
}

func createInFleet(args api.CreateArgs) op.FleetView {
	// A copy, or an installation from a restore image, runs the VM even if it is left stopped.
	runs := args.Start || args.IPSW != "" || len(args.CopyIn) > 0
	placement := placementOf(args.Image, args.Arch, args.MachineArgs, runs)
	placement.FromMedium = args.System != "" || args.IPSW != ""
	if args.IPSW != "" || strings.HasPrefix(args.System, "macos") {
		placement.OS = api.MacOS
	}
	return op.FleetView{NewNames: []string{args.Name}, Placement: placement}
}
