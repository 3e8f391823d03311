package ops

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const maxForwards = 256

// newPorts are the forwards that a call of vm_create, vm_run or vm_forward adds. Each has its
// address, its protocol and one port in the guest.
type newPorts []forward.Spec

func parsePorts(texts []string) (newPorts, error) {
	var ports newPorts
	for _, text := range texts {
		spec, err := forward.Parse(text)
		if err != nil {
			return nil, err
		}
		ports, err = ports.with(spec)
		if err != nil {
			return nil, err
		}
	}
	return ports, nil
}

// with adds a spec, whose defaults it fills in.
func (p newPorts) with(spec forward.Spec) (newPorts, error) {
	if len(p)+spec.Guest.Len() > maxForwards {
		return nil, errTooManyForwards()
	}
	bind, _, err := forward.CleanBind(spec.Bind)
	if err != nil {
		return nil, err
	}
	spec.Bind = bind
	spec.Protocol = cmp.Or(spec.Protocol, api.TCP)
	return append(p, spec.Split()...), nil
}

func errTooManyForwards() error {
	return errdefs.New(api.CodeLimitExceeded, "a VM may have %d forwards, and each port of a range is one", maxForwards).
		WithHint("Ask for fewer, or remove some with `mirage forward NAME --rm PORT` " +
			"(vm_forward with action: remove and host_port).")
}

// need adds to needs the calls of vm_forward that the ports amount to. what names their VM.
func (p newPorts) need(needs *op.Needs, what string) {
	if len(p) > 0 {
		needs.Require(api.VMForward)
	}
	for _, spec := range p {
		args := api.ForwardArgs{
			Action:    api.AddForward,
			GuestPort: spec.Guest.First,
			Bind:      spec.Bind,
			Protocol:  spec.Protocol,
		}
		if spec.Host.Len() == 1 {
			args.HostPort = spec.Host.First
		}
		op.AddCall(needs, api.VMForward, args)
	}
	p.needExposure(needs, what)
}

// needExposure adds to needs what it takes to let other machines connect, if they could.
func (p newPorts) needExposure(needs *op.Needs, what string) {
	for i := 0; i < len(p); i++ {
		spec := p[i]
		// A person reads a range more easily than each of its ports.
		for i+1 < len(p) && continuesRange(spec, p[i+1]) {
			i++
			spec.Guest.Last++
		}
		if _, isLocal, _ := forward.CleanBind(spec.Bind); isLocal {
			continue
		}
		needs.Exposes = true
		needs.AddRisks(op.NewRisk(config.RiskExpose,
			"Let other machines connect to port %s of %s, through this computer's address %s.",
			spec.Guest.String()+spec.Protocol.Suffix(), what, spec.Bind))
	}
}

func continuesRange(spec, next forward.Spec) bool {
	return next.Bind == spec.Bind && next.Protocol == spec.Protocol && next.Guest.First == spec.Guest.Last+1
}

// checkFree finds a port that is taken, before a download or a boot is spent on its VM.
func (p newPorts) checkFree() error {
	_, err := forward.Choose(p, nil)
	return err
}

// open gives a VM all of the forwards or none, and returns them. It may have had some already.
func (p newPorts) open(ctx context.Context, c *Call, v *store.VM) ([]vm.Forward, error) {
	if len(p) == 0 {
		return nil, nil
	}
	chosen, err := forward.Choose(p, v.Forwards)
	if err != nil {
		return nil, err
	}
	if len(withForwards(v.Forwards, chosen)) > maxForwards {
		return nil, errTooManyForwards()
	}
	if err := checkAgentCarries(ctx, c, v, chosen); err != nil {
		return nil, err
	}
	err = c.VMs.Reconfigure(ctx, v, func(r *store.Record) { r.Forwards = withForwards(r.Forwards, chosen) })
	return withForwards(nil, chosen), err
}

func withForwards(present, added []vm.Forward) []vm.Forward {
	all := slices.Clone(present)
	for _, f := range added {
		if !slices.Contains(all, f) {
			all = append(all, f)
		}
	}
	return all
}

// checkAgentCarries refuses UDP for a running guest whose agent is older than that.
func checkAgentCarries(ctx context.Context, c *Call, v *store.VM, forwards []vm.Forward) error {
	first := slices.IndexFunc(forwards, func(f vm.Forward) bool { return f.UDP })
	if first < 0 || v.Status.State != api.StateRunning {
		return nil
	}
	guest, err := c.VMs.Connect(ctx, v)
	if err != nil {
		return err
	}
	defer guest.Close()
	return guest.Explain(checkCarriesUDP(ctx, guest.Client, forwards[first].GuestPort))
}

// checkCarriesUDP sends the server nothing.
func checkCarriesUDP(ctx context.Context, guest *agentclient.Client, port int) error {
	conn, err := guest.DialUDP(ctx, port)
	if errdefs.Is(err, api.CodeUnsupported) {
		return errdefs.New(api.CodeUnsupported, "the guest has an older agent, which cannot forward UDP").
			WithHint("%s", getCurrentAgent)
	}
	if err != nil {
		return err
	}
	return conn.Close()
}

// refusePortsInFleet is for a VM's own ports, which would open on a host that the caller is not at.
func refusePortsInFleet() error {
	return errdefs.New(api.CodeUnsupported, "in a fleet, a forward listens on this machine and is a job of its own").
		WithHint("Create the VM without ports, and add each with " +
			"`mirage forward NAME PORT` (vm_forward with guest_port).")
}

func describeForwards(forwards []vm.Forward) []api.Forward {
	var described []api.Forward
	for _, f := range forwards {
		described = append(described, f.Described())
	}
	return described
}

// announceForwards says where the ports of a run lead.
func announceForwards(forwards []vm.Forward) string {
	var parts []string
	for _, f := range forwards {
		parts = append(parts, f.Described().Route())
	}
	return strings.Join(parts, ", ") + "."
}

func closedForwardNotices(v *store.VM) []string {
	var notices []string
	for _, closed := range v.Status.Closed {
		address := closed.Address() + closed.Protocol().Suffix()
		notices = append(notices, "Nothing is forwarded from "+address+": "+closed.Cause+".")
	}
	return notices
}
