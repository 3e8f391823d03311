package ops

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Run is vm_run.
var Run = &def[RunArgs, RunResult]{
	Info: op.Info{
		Name: "vm_run", Title: "Run a command in a fresh VM", Toolset: op.VM, Effect: op.Change, Overwrites: true, OpenWorld: true,
		Unlisted: []string{"escaped", "display", "audio", "microphone", "clipboard", "vnc"},
		Description: "Run one command in a fresh, throw-away VM and return its exit code and output. It needs no set-up, and nothing from one run " +
			"is visible to the next; for steps that share files, use vm_create and vm_exec. Without a command it runs the image's own. " +
			"The VM is destroyed on success, failure, time-out, cancellation, and if this server is killed. Only its logs stay, " +
			"for an hour, with any image that was pulled. After 50 s the call returns a job instead, and the VM ends with that job. " +
			"If a copy_in fails the command does not run. If a copy_out fails, the VM goes to the trash instead, with its files.",
	},
	Resolve: func(_ context.Context, c *call, in *RunArgs) (op.Needs, error) {
		if err := in.check(); err != nil {
			return op.Needs{}, err
		}
		in.writableHasOtherUse = len(in.CopyOut) > 0
		needs, err := needSource(c, &in.Image, in.Arch, &in.MachineArgs)
		if len(needs.VMs) > 0 {
			needs.Implies = append(needs.Implies, "vm_exec") // the command sees all that the VM holds
		}
		if err == nil {
			err = in.planCopies(c, &needs, in.Writable)
		}
		return needs, err
	},
	Run: run,
}

// RunArgs are the arguments of vm_run.
type RunArgs struct {
	Image string `json:"image,omitempty" desc:"What to start from: an OCI reference such as python:3.13, a name from image_list, a VM, or VM@SNAPSHOT. Default: default, a small busybox system." max:"512"`
	CommandArgs
	Cold bool `json:"cold,omitempty" desc:"Boot afresh rather than fork a booted template. Slower."`
	RunCopyArgs
	MachineArgs
	ArchArg
	SlotArg
}

// RunResult is the result of vm_run.
type RunResult struct {
	CommandResult
	Name        string     `json:"name" desc:"The name that the VM had, for vm_logs."`
	Start       api.Warmth `json:"start" desc:"How the VM came to be ready." enum:"spare,warm,cold"`
	Accelerator string     `json:"accelerator" desc:"What ran it: kvm, vz, or tcg for emulation."`
	RunCopies
}

func run(ctx context.Context, c *call, in RunArgs) (result RunResult, err error) {
	b, err := blueprint(c, in.Image, in.Arch, in.MachineArgs)
	if err != nil {
		return result, err
	}
	if err := in.checkCopies(c); err != nil {
		return result, err
	}
	if err := in.beginMounts(c); err != nil {
		return result, err
	}
	// A profile's time to live holds for the VM of a run too.
	if longest := c.Grant.TTL.Seconds(); longest > 0 && (*in.TimeoutS == 0 || *in.TimeoutS > longest) {
		in.TimeoutS = &longest
	}
	var scratch *machine.Scratch
	err = machine.AwaitSlot(ctx, in.WaitForSlot, func() (err error) {
		scratch, err = c.Host.Scratch(ctx, b, in.Cold)
		return err
	})
	if err != nil {
		return result, err
	}
	defer func() {
		if closeErr := scratch.Close(); closeErr != nil {
			result.Notices = append(result.Notices, "The VM is left for its supervisor to destroy: "+closeErr.Error()+".")
		}
	}()
	if process := scratch.VM.Config.Process; in.empty() {
		if in.Argv = slices.Concat(process.Entrypoint, process.Cmd); in.empty() {
			return result, errdefs.New(api.CodeInvalidArgument, "%s has no command of its own", b.Source.Name).WithHint("Give one after -- (command or argv).")
		}
	}
	result = RunResult{Name: scratch.VM.Name, Start: scratch.Warmth, Accelerator: scratch.VM.Status.Accelerator}
	if err := in.copyIn(ctx, c, scratch.Guest, &result.RunCopies); err != nil {
		return result, err
	}
	if result.CommandResult, err = runCommand(ctx, c, scratch.Guest, in.CommandArgs); err == nil {
		result.Notices = append(result.Notices, in.copyOut(ctx, c, scratch, &result.RunCopies)...)
	}
	if b.Source.VM != nil {
		result.Notices = append(result.Notices, sharedFolders(scratch.VM.Config)...)
	}
	result.Notices = slices.Concat(scratch.Notices, in.hiddenCredentials(scratch.VM.Config), result.Notices)
	return result, err
}

// Exec is vm_exec.
var Exec = &def[ExecArgs, CommandResult]{
	Info: op.Info{
		Name: "vm_exec", Title: "Run a command in a VM", Toolset: op.VM, Effect: op.Change, Overwrites: true, OpenWorld: true,
		Unlisted: []string{"escaped"},
		Description: "Run a command in an existing VM and return its exit code and output. Files stay between calls, but the working folder and " +
			"variables do not. The VM must be running (vm_start); a suspended one is woken. For a single command in a clean VM, use vm_run. " +
			"Long output keeps its start and end, and job_get has the rest. With background, or after 50 s, the call returns a job to follow with job_get.",
	},
	Resolve: func(_ context.Context, c *call, in *ExecArgs) (op.Needs, error) {
		if err := in.check(); err != nil {
			return op.Needs{}, err
		}
		if in.empty() && c.Streams == nil {
			return op.Needs{}, errdefs.New(api.CodeInvalidArgument, "no command was given").WithHint("Give command for a shell line, or argv for a program.")
		}
		return needGuest(c, &in.Name)
	},
	Run: func(ctx context.Context, c *call, in ExecArgs) (CommandResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (CommandResult, error) {
			return runLastingCommand(ctx, c, guest, in.CommandArgs)
		})
	},
}

// ExecArgs are the arguments of vm_exec.
type ExecArgs struct {
	Name string `json:"name" desc:"The VM to run it in, from vm_list." pattern:"name"`
	CommandArgs
}
