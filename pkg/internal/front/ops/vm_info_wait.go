package ops

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/readiness"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// defaultWaitS is the wait_s of a call with a condition. It ends before a call becomes a job.
const defaultWaitS = 45

// infoPlan is the plan of vm_info.
type infoPlan struct {
	vmPlan[api.InfoArgs]
	// check is nil unless the call waits for a condition.
	check *readiness.Check
}

// resolveInfo asks the gate for no more than a look at the VM, unless the call has a condition.
func resolveInfo(_ context.Context, c *Call, args *api.InfoArgs) (infoPlan, error) {
	// The audit trail finds the password of a URL only after a scheme.
	if args.HTTP != "" {
		args.HTTP = readiness.WithScheme(args.HTTP)
	}
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return infoPlan{}, err
	}
	plan := infoPlan{vmPlan: onVM}
	plan.check, err = conditionOf(*args, v)
	if err != nil || plan.check == nil {
		return plan, err
	}
	if v.Status.State == api.StateSuspended {
		plan.Config = &v.Config
		plan.Imply(api.VMStart)
	}
	// A request to a server in the guest can do as much as a command, so it is judged as a tunnel is.
	if plan.check.UsesGuest {
		plan.Config = &v.Config
		plan.ActsInGuest = true
		plan.Imply(api.VMExec)
	}
	if exec := plan.check.Exec; exec != nil {
		command := api.CommandArgs{Command: exec.Command, Argv: exec.Argv}
		op.AddCall(&plan.Needs, api.VMExec, api.ExecArgs{CommandArgs: command})
	}
	return plan, nil
}

// conditionOf returns nil for a call that has none.
func conditionOf(args api.InfoArgs, v *store.VM) (*readiness.Check, error) {
	var checks []readiness.Check
	if args.Port != 0 {
		checks = append(checks, readiness.Port(args.Port))
	}
	if args.HTTP != "" {
		check, err := readiness.HTTP(args.HTTP, vm.Hostname(v.Name))
		if err != nil {
			return nil, err
		}
		checks = append(checks, check)
	}
	if args.Exec != "" {
		checks = append(checks, readiness.Command(args.Exec))
	}
	if args.Healthy {
		checks = append(checks, readiness.Health(v.Config.Container))
	}
	switch len(checks) {
	case 0:
		return nil, nil //nolint:nilnil // to have no condition is no error
	case 1:
		return &checks[0], nil
	default:
		return nil, errdefs.New(api.CodeInvalidArgument, "more than one condition was given").
			WithHint("Wait for one at a time.")
	}
}

// changeOfInfo has one checkpoint taken before all the tries of a command.
func changeOfInfo(plan infoPlan) guestChange {
	if plan.args.Exec == "" {
		return guestChange{}
	}
	return guestChange{vm: plan.vm, text: plan.args.Exec}
}

// timeout returns zero for a wait without a limit.
func (p infoPlan) timeout() time.Duration {
	if p.args.TimeoutS != nil {
		return time.Duration(*p.args.TimeoutS * float64(time.Second))
	}
	return time.Duration(cmp.Or(p.args.WaitS, defaultWaitS)) * time.Second
}

// awaitCondition returns once the plan's check holds.
func awaitCondition(ctx context.Context, c *Call, plan infoPlan) error {
	_, err := withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		waiting := ctx
		if plan.timeout() > 0 {
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(ctx, plan.timeout())
			defer cancel()
		}
		giveUp := func(failure error) error { return whyHopeless(c, plan.vm, guest, failure) }
		return struct{}{}, plan.check.Await(waiting, guest, giveUp)
	})
	notReady, timedOut := errors.AsType[*readiness.NotReadyError](err)
	switch {
	case !timedOut:
		return err
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	v, err := plan.vm.load(c)
	if err != nil {
		return err
	}
	return notReadyError(v, plan, notReady)
}

// whyHopeless returns an error if no later try can succeed.
func whyHopeless(c *Call, ref vmRef, guest *machine.Guest, failure error) error {
	if errors.Is(failure, control.ErrGone) || errors.Is(failure, control.ErrUnresponsive) {
		return failure
	}
	v, err := ref.load(c)
	switch {
	case err != nil:
		return err
	case v.Status.Failure != nil:
		return v.Status.Failure
	case !v.Status.State.Live():
		return machine.NotRunning(v)
	case !guest.VM.Config.Agent && errdefs.Is(failure, api.CodeAgentUnreachable):
		return failure
	}
	return nil
}

func notReadyError(v *store.VM, plan infoPlan, notReady *readiness.NotReadyError) error {
	reason := notReady.Error()
	switch {
	case v.Status.State == api.StateStarting:
		reason = "the VM is still starting"
	case plan.ActsInGuest:
		// Only a caller who may run commands is sure to be allowed to see the services' output.
		reason += reportServices(v)
	}
	next := "Wait again"
	if len(v.Config.Services) > 0 {
		next += ", or read the output of its services with `mirage logs " + v.Name + "` (vm_logs)"
	}
	return errdefs.New(api.CodeTimeout, "%s in %s was not ready within %s: %s",
		plan.check.Subject, v.Name, plan.timeout(), reason).
		WithHint("%s.", next)
}
