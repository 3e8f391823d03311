package ops

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMRun, &definition[api.RunArgs, runPlan, api.RunResult]{
		facts: op.Facts{
			Title: "Run a command in a fresh VM",
			Description: "Run one command in a fresh, throw-away VM and return its exit code and output. " +
				"Nothing from one run is visible to the next; for steps that share files, use vm_create " +
				"and vm_exec. With workspace it runs in a copy of your project, and what it changed is " +
				"kept for vm_diff and vm_apply. Without a command it runs the image's own. The VM is " +
				"destroyed whatever happens, even if this server is killed; its logs stay for an hour. " +
				"After 50 s the call returns a job, with which the VM ends. If a copy_in fails the " +
				"command does not run. If a copy_out fails, the VM goes to the trash with its files.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMCreate, api.VMStart, api.VMExec),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.KeepsReplacedState,
			Route:      op.ToPlacement,
			Overwrites: true,
			OpenWorld:  true,
			Unlisted: []string{
				"escaped", "display", "audio", "microphone", "clipboard", "vnc", "hold",
				"eof", "rows", "columns", "sh_fallback",
			},
			Making: &making,
		},
		resolve:   resolveRun,
		run:       runInFreshVM,
		fleetView: runInFleet,
		relay:     relayRun,
	})
}

type runPlan struct {
	op.Needs
	creation      creation
	workspace     *workspaceRequest
	copies        runCopies
	ports         newPorts
	command       api.CommandArgs
	useEntrypoint bool
	hold          bool
	cold          bool
	waitForSlot   bool
}

func resolveRun(_ context.Context, c *Call, args *api.RunArgs) (runPlan, error) {
	plan := runPlan{command: args.CommandArgs, cold: args.Cold, waitForSlot: args.WaitForSlot}
	plan.Marks = commandMarks(c)
	if err := checkCommand(args.CommandArgs); err != nil {
		return plan, err
	}
	if err := checkHold(*args, c.Streams); err != nil {
		return plan, err
	}
	plan.hold = args.Hold
	// The input of a hold is dropped, and never reaches the guest.
	if !plan.hold {
		if err := planInput(c, &plan.Needs, args.CommandArgs); err != nil {
			return plan, err
		}
	}

	if args.UseEntrypoint && args.Command != "" {
		return plan, errdefs.New(api.CodeInvalidArgument, "an ENTRYPOINT takes words, and not a line for the shell").
			WithHint("Give argv in place of command.")
	}
	plan.useEntrypoint = args.UseEntrypoint

	machineArgs := args.MachineArgs
	if plan.Marks.FrontFiles && len(args.CopyOut) > 0 {
		machineArgs.Writable = nil // it is about the front's files then
	}
	settings, err := resolveSettings(c, machineArgs)
	if err != nil {
		return plan, err
	}
	settings.mounts.writableHasOtherUse = len(args.CopyOut) > 0
	plan.creation = creation{settings: settings, arch: args.Arch}
	if err := plan.creation.resolve(c, &plan.Needs, &args.Image); err != nil {
		return plan, err
	}
	// The command sees all that the source VM holds.
	if len(plan.VMs) > 0 {
		plan.Imply(api.VMExec)
	}

	if args.UseEntrypoint {
		whole := plan.withImageCommand(plan.Config.Process)
		op.AddCall(&plan.Needs, api.VMExec, api.ExecArgs{CommandArgs: whole})
	}
	plan.ports, err = parsePorts(args.Ports)
	if err != nil {
		return plan, err
	}
	plan.ports.need(&plan.Needs, "a throw-away VM")

	plan.workspace, err = resolveWorkspace(c, &plan.Needs, &args.Workspace, args.Exclude)
	if err != nil {
		return plan, err
	}
	plan.TrashesState = plan.workspace != nil || plan.creation.source.hasWorkspace()

	if plan.Marks.FrontFiles {
		plan.copies = planCopiesOnFront(&plan.Needs, args.RunCopyArgs)
		return plan, nil
	}
	plan.copies, err = planRunCopies(c, &plan.Needs, *args)
	return plan, err
}

func runInFreshVM(ctx context.Context, c *Call, plan runPlan) (result api.RunResult, err error) {
	scratch, err := plan.startVM(ctx, c)
	if err != nil {
		return result, err
	}
	defer func() {
		if err := scratch.ShutDown(); err != nil {
			result.Notices = append(result.Notices,
				"The volumes were not unmounted, and may lack the latest writes: "+err.Error()+".")
		}
		if err := scratch.Close(); err != nil {
			result.Notices = append(result.Notices,
				"The VM is left for its supervisor to destroy: "+err.Error()+".")
		}
	}()
	config := scratch.VM.Config
	command, err := plan.commandFor(c, config.Process)
	if err != nil {
		return result, err
	}

	result.Name = scratch.VM.Name
	result.Start = scratch.Warmth
	result.Accelerator = scratch.VM.Status.Accelerator
	if err := plan.copies.copyIn(ctx, c, scratch.Guest, &result.RunCopies); err != nil {
		return result, err
	}
	result.Forwards, err = plan.publish(ctx, c, scratch.VM)
	if err != nil {
		return result, err
	}
	run := runCommand
	if plan.hold {
		run = holdVM
		// A test's client ends with its VM, so the spare would start only to be destroyed.
		scratch.ForgoSpare()
	}
	result.CommandResult, err = run(ctx, c, scratch.Guest, command)
	if err != nil {
		return result, salvageChanges(ctx, c, scratch, err)
	}
	ofResults := plan.collectResults(ctx, c, scratch, &result)

	hidden := plan.creation.settings.mounts.hiddenNotices(config)
	result.Notices = slices.Concat(scratch.Notices, hidden, result.Notices, ofResults)
	result.Notices = append(result.Notices, plan.entrypointNotices(config.Process, result.CommandResult)...)
	if plan.creation.source.found.VM != nil {
		result.Notices = append(result.Notices, sharedFolderNotices(config)...)
		result.Notices = append(result.Notices, copiedVolumeNotices(config)...)
	}
	return result, nil
}

// entrypointNotices is for a caller who, as with Docker, meant the words for the image's ENTRYPOINT.
func (p runPlan) entrypointNotices(image vm.Process, result api.CommandResult) []string {
	replacesEntrypoint := len(image.Entrypoint) > 0 && hasCommand(p.command) && !p.useEntrypoint
	if !replacesEntrypoint || result.ExitCode != wire.ExitNotFound {
		return nil
	}
	return []string{notice.Remark("The command took the place of the image's ENTRYPOINT. " +
		"To pass the words to that, add --args (use_entrypoint).")}
}

// publish opens the ports of a run, and tells the caller now, since the result comes too late.
// They are no part of the VM's configuration, so a spare serves a run with any ports.
func (p runPlan) publish(ctx context.Context, c *Call, v *store.VM) ([]api.Forward, error) {
	opened, err := p.ports.open(ctx, c, v)
	if err != nil || len(opened) == 0 {
		return nil, err
	}
	forwards := describeForwards(opened)
	c.Job.SetForwards(forwards)
	// A run in the background is answered with them as soon as its command begins.
	if !p.command.Background {
		text := announceForwards(opened)
		progress.Report(ctx, progress.Event{Step: "Opening ports", Finished: true, Warning: text})
	}
	return forwards, nil
}

// collectResults takes from the VM what has to outlive it. If some of that stays behind, the VM
// goes to the trash with it.
func (p runPlan) collectResults(
	ctx context.Context, c *Call, scratch *warm.Scratch, result *api.RunResult,
) (notices []string) {
	if scratch.VM.Workspace != nil {
		result.Changes, notices = keepChanges(ctx, c, scratch)
		result.ChangesLost = result.Changes == nil
	}
	if scratch.LostWrites(ctx) {
		result.WritesLost = true
		notices = append(notices, "A volume could not store all that was written to it, so its latest "+
			"files may be damaged. See whether the host's disk is full, with `mirage df` (host_usage).")
	}
	ofCopies, left := p.copies.copyOut(ctx, c, scratch, &result.RunCopies)
	notices = append(notices, ofCopies...)
	if result.ChangesLost {
		left = filesLeft
	}
	// A run that was cancelled is not wanted any more.
	if left == nothingLeft || ctx.Err() != nil {
		return notices
	}

	if err := c.Warm.Rescue(ctx, scratch, left == filesLeft); err != nil {
		return append(notices, fmt.Sprintf(
			"The VM could not be kept in the trash, so what was not copied out is lost: %v.", err))
	}
	result.InTrash = true
	return append(notices, fmt.Sprintf(
		"The VM is in the trash with its files. Get them with `mirage recover %[1]s` (vm_recover), "+
			"`mirage start %[1]s` (vm_start) and `mirage cp %[1]s:PATH .` "+
			"(file_copy with name: %[1]s and direction: out).", scratch.VM.Name))
}

// startVM returns a VM that is ready, and that is destroyed when it is closed.
func (p runPlan) startVM(ctx context.Context, c *Call) (*warm.Scratch, error) {
	blueprint, err := p.creation.blueprint(c)
	if err != nil {
		return nil, err
	}
	if err := p.copies.check(c); err != nil {
		return nil, err
	}
	if err := p.ports.checkFree(); err != nil {
		return nil, err
	}
	if err := p.creation.settings.mounts.noteWritable(c); err != nil {
		return nil, err
	}
	start := func() (*warm.Scratch, error) { return c.Warm.Scratch(ctx, blueprint, p.cold) }
	if p.workspace != nil {
		if err := p.workspace.checkFolder(c); err != nil {
			return nil, err
		}
		preparation := &runWorkspace{c: c, request: p.workspace}
		defer preparation.close()
		start = func() (*warm.Scratch, error) { return c.Warm.Prepared(ctx, blueprint, p.cold, preparation) }
	}
	var scratch *warm.Scratch
	err = machine.AwaitSlot(ctx, p.waitForSlot, func() (err error) {
		scratch, err = start()
		return err
	})
	return scratch, err
}

// withImageCommand adds to the caller's command what it takes from the image's.
func (p runPlan) withImageCommand(image vm.Process) api.CommandArgs {
	command := p.command
	var fromImage []string
	switch {
	case !hasCommand(command):
		fromImage = slices.Concat(image.Entrypoint, image.Cmd)
	case p.useEntrypoint:
		fromImage = slices.Clone(image.Entrypoint)
	}
	if command.Escaped {
		for i, word := range fromImage {
			fromImage[i] = url.PathEscape(word)
		}
	}
	command.Argv = slices.Concat(fromImage, command.Argv)
	return command
}

// commandFor returns the caller's command or else the image's own, within the caller's limit.
func (p runPlan) commandFor(c *Call, image vm.Process) (api.CommandArgs, error) {
	command := p.withImageCommand(image)
	if !hasCommand(command) && !p.hold {
		name := p.creation.source.found.Name
		return command, errdefs.New(api.CodeInvalidArgument, "%s has no command of its own", name).
			WithHint("Name the command to run.")
	}
	// A profile's time to live holds for the VM of a run too.
	longest := c.Grant.TTL.Seconds()
	if longest > 0 && (*command.TimeoutS == 0 || *command.TimeoutS > longest) {
		command.TimeoutS = &longest
	}
	return command, nil
}

func runInFleet(args api.RunArgs) op.FleetView {
	return op.FleetView{Placement: placementOf(args.Image, args.Arch, args.MachineArgs, true)}
}
