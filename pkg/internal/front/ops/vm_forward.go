package ops

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMForward, &definition[api.ForwardArgs, forwardPlan, api.ForwardResult]{
		facts: op.Facts{
			Title: "Forward a host port into a VM",
			Description: "Make a port of a guest reachable on the host, as for a browser; or list or " +
				"remove such forwards. Returns the host port. It reaches the guest's 127.0.0.1, needs no " +
				"network, and lasts through restarts. For the other direction, give vm_create the allow " +
				"rule host.mirage.internal:PORT.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.UsesGuest,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			Idempotent: true,
			Unlisted:   []string{"ports"},
		},
		resolve: resolveForward,
		run:     runForward,
		relay:   relayForward,
	})
}

type forwardPlan struct {
	vmPlan[api.ForwardArgs]
	change forwardChange
}

// forwardChange is what a call of vm_forward adds or removes.
type forwardChange struct {
	add    newPorts
	remove []forward.Spec
}

func resolveForward(_ context.Context, c *Call, args *api.ForwardArgs) (forwardPlan, error) {
	change, err := resolveForwardChange(args)
	if err != nil {
		return forwardPlan{}, err
	}
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return forwardPlan{}, err
	}
	plan := forwardPlan{vmPlan: onVM, change: change}
	plan.Config = &v.Config
	change.need(&plan.Needs, *args)
	return plan, nil
}

// need has a policy command see each of ports as it would see one that is given by its numbers.
func (f forwardChange) need(needs *op.Needs, args api.ForwardArgs) {
	if len(args.Ports) > 0 {
		f.add.need(needs, "the VM "+args.Name)
	} else {
		f.add.needExposure(needs, "the VM "+args.Name)
	}
}

// resolveForwardChange also fills in the defaults of args.
func resolveForwardChange(args *api.ForwardArgs) (change forwardChange, err error) {
	hasNumber := args.GuestPort != 0 || args.HostPort != 0
	hasPorts := len(args.Ports) > 0
	if args.Action == "" && (hasNumber || hasPorts) {
		args.Action = api.AddForward
	}
	if args.Action == "" {
		args.Action = api.ListForwards
	}
	switch {
	case hasPorts && (hasNumber || args.Bind != "" || args.Protocol != ""):
		return change, errdefs.New(api.CodeInvalidArgument, "a forward is given both in ports and by its parts").
			WithHint("Leave out ports, or the others.")
	case args.Action == api.AddForward && args.GuestPort == 0 && !hasPorts:
		return change, errdefs.New(api.CodeInvalidArgument, "there is no port to forward to").
			WithHint("Give the guest's port.")
	case args.Action == api.RemoveForward && !hasNumber && !hasPorts:
		return change, errdefs.New(api.CodeInvalidArgument, "no forward to remove was named").
			WithHint("Give its port on the host.")
	case args.Action == api.AddForward && hasPorts:
		change.add, err = parsePorts(args.Ports)
		return change, err
	case args.Action == api.RemoveForward && hasPorts:
		change.remove, err = parseRemovals(args.Ports)
		return change, err
	}

	if args.Action == api.AddForward || args.Bind != "" {
		args.Bind, _, err = forward.CleanBind(args.Bind)
		if err != nil {
			return change, err
		}
	}
	spec := forward.Spec{
		Bind:     args.Bind,
		Host:     forward.Port(args.HostPort),
		Guest:    forward.Port(args.GuestPort),
		Protocol: args.Protocol,
	}
	switch args.Action {
	case api.AddForward:
		change.add, err = change.add.with(spec)
	case api.RemoveForward:
		change.remove = []forward.Spec{spec}
	case api.ListForwards:
	}
	return change, err
}

// parseRemovals takes a port alone for the host's.
func parseRemovals(texts []string) ([]forward.Spec, error) {
	var specs []forward.Spec
	for _, text := range texts {
		spec, err := forward.Parse(text)
		if err != nil {
			return nil, err
		}
		if !strings.Contains(text, ":") {
			spec.Host, spec.Guest = spec.Guest, forward.Range{}
		}
		if spec.Bind != "" {
			spec.Bind, _, err = forward.CleanBind(spec.Bind)
			if err != nil {
				return nil, err
			}
		}
		specs = append(specs, spec)
	}
	return specs, nil
}

func (f forwardChange) removes(present vm.Forward) bool {
	return slices.ContainsFunc(f.remove, func(spec forward.Spec) bool { return spec.Matches(present) })
}

// checkRemovals refuses to remove anything unless each spec names a forward.
func (f forwardChange) checkRemovals(name string, present []vm.Forward) error {
	for _, spec := range f.remove {
		if !slices.ContainsFunc(present, spec.Matches) {
			return errdefs.New(api.CodeNotFound, "%s has no such forward", name).
				WithHint("List them with `mirage forward %s` (vm_forward).", name)
		}
	}
	return nil
}

func runForward(ctx context.Context, c *Call, plan forwardPlan) (api.ForwardResult, error) {
	how := inOrder
	if plan.args.Action == api.ListForwards {
		how = onlyLooking
	}
	return inTurn(ctx, c, plan.vm, how, func(c *Call, v *store.VM) (api.ForwardResult, error) {
		var added []vm.Forward
		var err error
		switch plan.args.Action {
		case api.AddForward:
			added, err = addForwards(ctx, c, v, plan.change.add)
		case api.RemoveForward:
			err = removeForwards(ctx, c, v, plan.change)
		case api.ListForwards:
			err = v.Err
		}
		if err != nil {
			return api.ForwardResult{}, err
		}
		result := forwardResult(v.Name, v.Forwards, added)
		result.Notices = closedForwardNotices(v)
		if len(v.Forwards) > 0 && !v.Status.State.Live() {
			const format = "%s is %s, so its ports open only when it starts."
			result.Notices = []string{fmt.Sprintf(format, v.Name, v.Status.State)}
		}
		return result, nil
	})
}

func forwardResult(name string, all, added []vm.Forward) api.ForwardResult {
	result := api.ForwardResult{Name: name, Added: describeForwards(added), Forwards: describeForwards(all)}
	if len(added) > 0 {
		result.HostPort = added[0].HostPort
		result.Address = added[0].Address()
	}
	return result
}

func removeForwards(ctx context.Context, c *Call, v *store.VM, change forwardChange) error {
	if err := change.checkRemovals(v.Name, v.Forwards); err != nil {
		return err
	}
	return c.VMs.Reconfigure(ctx, v, func(r *store.Record) {
		r.Forwards = slices.DeleteFunc(slices.Clone(r.Forwards), change.removes)
	})
}

func addForwards(ctx context.Context, c *Call, v *store.VM, ports newPorts) ([]vm.Forward, error) {
	if v.Err == nil && !v.Config.BootsWithAgent() {
		const format = "%s has no agent, and a forward goes through the agent"
		return nil, errdefs.New(api.CodeAgentUnreachable, format, v.Name).
			WithHint("Install it with `mirage prep %s` (vm_prep).", v.Name)
	}
	added, err := ports.open(ctx, c, v)
	if err != nil {
		return nil, err
	}
	if err := v.Reload(); err != nil {
		return nil, err
	}
	// The supervisor has tried each closed forward again, but fails only for one that is new.
	for _, closed := range v.Status.Closed {
		if slices.Contains(added, closed.Forward) {
			return nil, errdefs.New(api.CodeUnavailable, "the forward exists but is not open: %s", closed.Cause).
				WithHint("Free that port and repeat this, or remove the forward with "+
					"`mirage forward %s --rm %d` (vm_forward with action: remove and host_port: %[2]d) "+
					"and add another.", v.Name, closed.HostPort)
		}
	}
	return added, nil
}
