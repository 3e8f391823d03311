package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.VMExec, &definition[api.ExecArgs, vmPlan[api.ExecArgs], api.CommandResult]{
		facts: op.Facts{
			Title: "Run a command in a VM",
			Description: "Run a command in a VM and return its exit code and output. Files stay between " +
				"calls, but the working folder and variables do not. The VM must be running (vm_start); a " +
				"suspended one is woken. For one command in a clean VM, use vm_run. Long output keeps its " +
				"start and end, and job_get has the rest. With background, or after 50 s, the call " +
				"returns a job to follow with job_get.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			OpenWorld:  true,
			Unlisted:   []string{"escaped", "eof", "rows", "columns", "sh_fallback"},
		},
		resolve: resolveExec,
		run:     runExec,
		changes: changeOfExec,
		relay:   relayExec,
	})
}

func resolveExec(_ context.Context, c *Call, args *api.ExecArgs) (vmPlan[api.ExecArgs], error) {
	if err := checkExec(args.CommandArgs, c.Client, c.Streams); err != nil {
		return vmPlan[api.ExecArgs]{}, err
	}
	plan, err := planInGuest(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	plan.Marks = commandMarks(c)
	err = planInput(c, &plan.Needs, args.CommandArgs)
	return plan, err
}

func changeOfExec(plan vmPlan[api.ExecArgs]) guestChange {
	args, _ := plan.args.Unescaped() // resolve has refused a malformed one
	return guestChange{vm: plan.vm, text: args.Command, argv: args.Argv}
}

// checkExec lets a caller with streams give no command, which gets it a shell. A program needs
// input for that, or a command that it forgot would pass for one that succeeded.
func checkExec(args api.CommandArgs, client op.Client, streams *op.Streams) error {
	getsShell := streams.HasInput() || (streams != nil && client.IsPerson())
	if !hasCommand(args) && !getsShell {
		return errdefs.New(api.CodeInvalidArgument, "no command was given").
			WithHint("Give command for a shell line, or argv for a program.")
	}
	return checkCommand(args)
}

// runExec leaves a command that becomes a job to the VM's supervisor. It then lasts exactly
// as long as its process does, whatever happens to this one.
func runExec(ctx context.Context, c *Call, plan vmPlan[api.ExecArgs]) (api.CommandResult, error) {
	args := plan.args.CommandArgs
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.CommandResult, error) {
		switch {
		case becomesJob(c.Streams, args):
			return runUnderSupervisor(ctx, c, guest, args)
		case c.Streams == nil && c.Job.Followable():
			return runUntilDetached(ctx, c, guest, args)
		default:
			return runCommand(ctx, c, guest, args)
		}
	})
}

func relayExec(ctx context.Context, r Relay, args api.ExecArgs) (op.Result, error) {
	// The host cannot check this, since it will see a caller with streams.
	if err := checkExec(args.CommandArgs, r.Request.Client, r.Request.Streams); err != nil {
		return op.Result{}, err
	}
	whole := func(result *api.CommandResult) *api.CommandResult { return result }
	result, err := relayCommand(ctx, r, r.Host, args, whole)
	if err != nil {
		return op.Result{}, err
	}
	r.Job.SetCheckpoint(result.Checkpoint)
	return op.NewResult(result)
}
