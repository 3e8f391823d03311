package ops

import (
	"cmp"
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const maxForwards = 256

// ForwardAction is what a call of vm_forward does.
type ForwardAction string

// The actions.
const (
	AddForward    ForwardAction = "add"
	ListForwards  ForwardAction = "list"
	RemoveForward ForwardAction = "remove"
)

// Forward is vm_forward.
var Forward = &def[ForwardArgs, ForwardResult]{
	Info: op.Info{
		Name: "vm_forward", Title: "Forward a host port into a VM", Toolset: op.VM, Effect: op.Change, Overwrites: true, Idempotent: true,
		Description: "Make a TCP port of a guest reachable on the host, for example to open its web server in a browser; or list or remove such forwards. " +
			"It returns the host port. It reaches servers bound to the guest's 127.0.0.1, needs no network in the VM, and lasts through restarts. " +
			"For the other direction, give vm_create the allow rule host.mirage.internal:PORT.",
	},
	Resolve: func(_ context.Context, c *call, in *ForwardArgs) (op.Needs, error) {
		exposes, err := in.resolve()
		if err != nil {
			return op.Needs{}, err
		}
		needs, err := needRunning(c, &in.Name)
		return in.need(needs, exposes), err
	},
	Run: changeForwards,
}

// ForwardArgs are the arguments of vm_forward.
type ForwardArgs struct {
	Name      string        `json:"name" desc:"The VM, from vm_list." pattern:"name"`
	Action    ForwardAction `json:"action,omitempty" desc:"What to do. Default: add if a port is given, otherwise list." enum:"add,list,remove"`
	GuestPort int           `json:"guest_port,omitempty" desc:"Port in the guest. Needed to add; to remove, give this or host_port." min:"1" max:"65535"`
	HostPort  int           `json:"host_port,omitempty" desc:"Port on the host. Default, or 0: any free one." min:"0" max:"65535"`
	Bind      string        `json:"bind,omitempty" desc:"Host address to listen on. Default localhost; 0.0.0.0 lets other machines in." max:"64"`
}

// resolve fills in the defaults, and reports whether other machines could connect.
func (a *ForwardArgs) resolve() (exposes bool, err error) {
	hasPort := a.GuestPort != 0 || a.HostPort != 0
	if a.Action == "" {
		if a.Action = ListForwards; hasPort {
			a.Action = AddForward
		}
	}
	switch {
	case a.Action == AddForward && a.GuestPort == 0:
		return false, errdefs.New(api.CodeInvalidArgument, "there is no port to forward to").WithHint("Give the guest's port (guest_port).")
	case a.Action == RemoveForward && !hasPort:
		return false, errdefs.New(api.CodeInvalidArgument, "no forward to remove was named").WithHint("Give its port on the host (host_port).")
	case a.Action != AddForward && a.Bind == "":
		return false, nil
	}
	var local bool
	a.Bind, local, err = forward.CleanBind(a.Bind)
	return a.Action == AddForward && !local, err
}

// need adds to needs what it takes to let other machines connect.
func (a ForwardArgs) need(needs op.Needs, exposes bool) op.Needs {
	if exposes {
		needs.Exposes = true
		needs.Risks = append(needs.Risks, op.NewRisk(config.RiskExpose,
			"Let other machines connect to port %d of the VM %s, through this computer's address %s.", a.GuestPort, a.Name, a.Bind))
	}
	return needs
}

// matches treats what was left out as any.
func (a ForwardArgs) matches(f vm.Forward) bool {
	return (a.GuestPort == 0 || a.GuestPort == f.GuestPort) && (a.HostPort == 0 || a.HostPort == f.HostPort) && (a.Bind == "" || a.Bind == f.Bind)
}

// ForwardResult is the result of vm_forward.
type ForwardResult struct {
	Name     string       `json:"name" desc:"The VM's name."`
	HostPort int          `json:"host_port,omitempty" desc:"The host's port of the forward that was added."`
	Address  string       `json:"address,omitempty" desc:"Where to connect to the forward that was added, such as localhost:8080."`
	Forwards []vm.Forward `json:"forwards" desc:"All the forwards that the VM now has."`
	Notices  []string     `json:"notices,omitempty" desc:"What is worth knowing."`
}

func changeForwards(ctx context.Context, c *call, in ForwardArgs) (result ForwardResult, err error) {
	v, err := findVM(c, in.Name)
	if err != nil {
		return result, err
	}
	switch in.Action {
	case AddForward:
		result, err = addForward(ctx, c, v, in)
	case RemoveForward:
		if !slices.ContainsFunc(v.Forwards, in.matches) {
			return result, errdefs.New(api.CodeNotFound, "%s has no such forward", v.Name).WithHint("List them with `mirage forward %s` (vm_forward).", v.Name)
		}
		err = c.Host.Reconfigure(ctx, v, func(r *store.Record) { r.Forwards = slices.DeleteFunc(slices.Clone(r.Forwards), in.matches) })
	case ListForwards:
		err = v.Err
	}
	result.Name, result.Forwards = v.Name, v.Forwards
	if result.Notices = closedForwards(v); len(v.Forwards) > 0 && !v.Status.State.Live() {
		result.Notices = []string{v.Name + " is " + string(v.Status.State) + ", so its ports open only when it starts."}
	}
	return result, err
}

func closedForwards(v *store.VM) (notices []string) {
	for _, closed := range v.Status.Closed {
		notices = append(notices, "Nothing is forwarded from "+closed.Address()+": "+closed.Cause+".")
	}
	return notices
}

func addForward(ctx context.Context, c *call, v *store.VM, in ForwardArgs) (result ForwardResult, err error) {
	added := vm.Forward{Bind: in.Bind, GuestPort: in.GuestPort}
	switch i := slices.IndexFunc(v.Forwards, in.matches); {
	case v.Err == nil && !v.Config.BootsWithAgent():
		return result, errdefs.New(api.CodeAgentUnreachable, "%s has no agent, and a forward goes through the agent", v.Name).
			WithHint("Install it with `mirage prep %s` (vm_prep).", v.Name)
	case i >= 0:
		added = v.Forwards[i]
	case len(v.Forwards) >= maxForwards:
		return result, errdefs.New(api.CodeLimitExceeded, "%s already has %d forwards", v.Name, maxForwards).
			WithHint("Remove one with `mirage forward %s --rm PORT` (vm_forward).", v.Name)
	case slices.ContainsFunc(v.Forwards, ForwardArgs{Bind: in.Bind, HostPort: in.HostPort}.matches) && in.HostPort != 0:
		return result, errdefs.New(api.CodeAlreadyExists, "host port %d already leads to another port of %s", in.HostPort, v.Name).
			WithHint("Remove that forward with `mirage forward %s --rm %d` (vm_forward).", v.Name, in.HostPort)
	default:
		if added.HostPort, err = forward.Probe(in.Bind, in.HostPort); err != nil {
			return result, err
		}
	}
	err = c.Host.Reconfigure(ctx, v, func(r *store.Record) {
		if !slices.Contains(r.Forwards, added) {
			r.Forwards = append(slices.Clone(r.Forwards), added)
		}
	})
	if err = cmp.Or(err, v.Reload()); err != nil {
		return result, err
	}
	// The supervisor has tried again, but fails only for a forward that is new to it.
	if i := slices.IndexFunc(v.Status.Closed, func(c vm.ClosedForward) bool { return c.Forward == added }); i >= 0 {
		return result, errdefs.New(api.CodeUnavailable, "the forward exists but is not open: %s", v.Status.Closed[i].Cause).
			WithHint("Free that port and repeat this, or remove the forward with `mirage forward %s --rm %d` (vm_forward) and add another.", v.Name, added.HostPort)
	}
	return ForwardResult{HostPort: added.HostPort, Address: added.Address()}, nil
}
