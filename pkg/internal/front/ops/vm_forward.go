package ops

import (
	"context"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMForward, &definition[api.ForwardArgs, vmPlan[api.ForwardArgs], api.ForwardResult]{
		facts: op.Facts{
			Title: "Forward a host port into a VM",
			Description: "Make a TCP port of a guest reachable on the host, for example to open its " +
				"web server in a browser; or list or remove such forwards. It returns the host port. It " +
				"reaches servers bound to the guest's 127.0.0.1, needs no network in the VM, and lasts " +
				"through restarts. For the other direction, give vm_create the allow rule " +
				"host.mirage.internal:PORT.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
		},
		resolve: resolveForward,
		run:     runForward,
		relay:   relayForward,
	})
}

const maxForwards = 256

func resolveForward(
	_ context.Context, c *Call, args *api.ForwardArgs,
) (vmPlan[api.ForwardArgs], error) {
	exposes, err := completeForward(args)
	if err != nil {
		return vmPlan[api.ForwardArgs]{}, err
	}
	plan, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	plan.Config = &v.Config
	if exposes {
		needExposure(&plan.Needs, *args)
	}
	return plan, nil
}

// completeForward fills in the defaults, and reports whether other machines could connect.
func completeForward(args *api.ForwardArgs) (exposes bool, err error) {
	hasPort := args.GuestPort != 0 || args.HostPort != 0
	if args.Action == "" && hasPort {
		args.Action = api.AddForward
	}
	if args.Action == "" {
		args.Action = api.ListForwards
	}
	switch {
	case args.Action == api.AddForward && args.GuestPort == 0:
		return false, errdefs.New(api.CodeInvalidArgument, "there is no port to forward to").
			WithHint("Give the guest's port.")
	case args.Action == api.RemoveForward && !hasPort:
		return false, errdefs.New(api.CodeInvalidArgument, "no forward to remove was named").
			WithHint("Give its port on the host.")
	case args.Action != api.AddForward && args.Bind == "":
		return false, nil
	}
	bind, isLocal, err := forward.CleanBind(args.Bind)
	if err != nil {
		return false, err
	}
	args.Bind = bind
	return args.Action == api.AddForward && !isLocal, nil
}

// needExposure adds to needs what it takes to let other machines connect.
func needExposure(needs *op.Needs, args api.ForwardArgs) {
	needs.Exposes = true
	needs.AddRisks(op.NewRisk(config.RiskExpose,
		"Let other machines connect to port %d of the VM %s, through this computer's address %s.",
		args.GuestPort, args.Name, args.Bind))
}

// namedBy returns a test for the forwards that a call names. What it leaves out matches any.
func namedBy(args api.ForwardArgs) func(vm.Forward) bool {
	return func(f vm.Forward) bool {
		return (args.GuestPort == 0 || args.GuestPort == f.GuestPort) &&
			(args.HostPort == 0 || args.HostPort == f.HostPort) &&
			(args.Bind == "" || args.Bind == f.Bind)
	}
}

func runForward(
	ctx context.Context, c *Call, plan vmPlan[api.ForwardArgs],
) (api.ForwardResult, error) {
	how := inOrder
	if plan.args.Action == api.ListForwards {
		how = onlyLooking
	}
	return inTurn(ctx, c, plan.vm, how, func(c *Call, v *store.VM) (api.ForwardResult, error) {
		var result api.ForwardResult
		var err error
		switch plan.args.Action {
		case api.AddForward:
			result, err = addForward(ctx, c, v, plan.args)
		case api.RemoveForward:
			err = removeForward(ctx, c, v, plan.args)
		case api.ListForwards:
			err = v.Err
		}
		if err != nil {
			return result, err
		}
		result.Name = v.Name
		result.Forwards = describeForwards(v.Forwards)
		result.Notices = closedForwardNotices(v)
		if len(v.Forwards) > 0 && !v.Status.State.Live() {
			const format = "%s is %s, so its ports open only when it starts."
			result.Notices = []string{fmt.Sprintf(format, v.Name, v.Status.State)}
		}
		return result, nil
	})
}

func removeForward(ctx context.Context, c *Call, v *store.VM, args api.ForwardArgs) error {
	if !slices.ContainsFunc(v.Forwards, namedBy(args)) {
		return errdefs.New(api.CodeNotFound, "%s has no such forward", v.Name).
			WithHint("List them with `mirage forward %s` (vm_forward).", v.Name)
	}
	return c.VMs.Reconfigure(ctx, v, func(r *store.Record) {
		r.Forwards = slices.DeleteFunc(slices.Clone(r.Forwards), namedBy(args))
	})
}

func addForward(
	ctx context.Context, c *Call, v *store.VM, args api.ForwardArgs,
) (api.ForwardResult, error) {
	added, err := chooseForward(v, args)
	if err != nil {
		return api.ForwardResult{}, err
	}
	err = c.VMs.Reconfigure(ctx, v, func(r *store.Record) {
		if !slices.Contains(r.Forwards, added) {
			r.Forwards = append(slices.Clone(r.Forwards), added)
		}
	})
	if err != nil {
		return api.ForwardResult{}, err
	}
	if err := v.Reload(); err != nil {
		return api.ForwardResult{}, err
	}
	// The supervisor has tried each closed forward again, but fails only for one that is new.
	for _, closed := range v.Status.Closed {
		if closed.Forward == added {
			const format = "the forward exists but is not open: %s"
			return api.ForwardResult{}, errdefs.New(api.CodeUnavailable, format, closed.Cause).
				WithHint("Free that port and repeat this, or remove the forward with "+
					"`mirage forward %s --rm %d` (vm_forward with action: remove and host_port: %[2]d) "+
					"and add another.", v.Name, added.HostPort)
		}
	}
	return api.ForwardResult{HostPort: added.HostPort, Address: added.Address()}, nil
}

// chooseForward returns the forward that the VM has already, or a new one on a free port.
func chooseForward(v *store.VM, args api.ForwardArgs) (vm.Forward, error) {
	existing := slices.IndexFunc(v.Forwards, namedBy(args))
	samePort := namedBy(api.ForwardArgs{Bind: args.Bind, HostPort: args.HostPort})
	switch {
	case v.Err == nil && !v.Config.BootsWithAgent():
		const format = "%s has no agent, and a forward goes through the agent"
		return vm.Forward{}, errdefs.New(api.CodeAgentUnreachable, format, v.Name).
			WithHint("Install it with `mirage prep %s` (vm_prep).", v.Name)
	case existing >= 0:
		return v.Forwards[existing], nil
	case len(v.Forwards) >= maxForwards:
		const format = "%s already has %d forwards"
		return vm.Forward{}, errdefs.New(api.CodeLimitExceeded, format, v.Name, maxForwards).
			WithHint("Remove one with `mirage forward %s --rm PORT` "+
				"(vm_forward with action: remove and host_port).", v.Name)
	case args.HostPort != 0 && slices.ContainsFunc(v.Forwards, samePort):
		const format = "host port %d already leads to another port of %s"
		return vm.Forward{}, errdefs.New(api.CodeAlreadyExists, format, args.HostPort, v.Name).
			WithHint("Remove that forward with `mirage forward %s --rm %d` "+
				"(vm_forward with action: remove and host_port: %[2]d).",
				v.Name, args.HostPort)
	}
	return newForward(args)
}

// newForward makes sure that the host's port is free, or finds one that is.
func newForward(args api.ForwardArgs) (vm.Forward, error) {
	port, err := forward.Probe(args.Bind, args.HostPort)
	if err != nil {
		return vm.Forward{}, err
	}
	return vm.Forward{Bind: args.Bind, HostPort: port, GuestPort: args.GuestPort}, nil
}

func describeForwards(forwards []vm.Forward) []api.Forward {
	var described []api.Forward
	for _, f := range forwards {
		described = append(described, api.Forward(f))
	}
	return described
}

func closedForwardNotices(v *store.VM) []string {
	var notices []string
	for _, closed := range v.Status.Closed {
		notices = append(notices, "Nothing is forwarded from "+closed.Address()+": "+closed.Cause+".")
	}
	return notices
}
