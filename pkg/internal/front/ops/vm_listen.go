package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func init() {
	register(api.VMListen, &definition[api.ListenArgs, vmPlan[api.ListenArgs], struct{}]{
		facts: op.Facts{
			Title:       "Listen inside a VM",
			Description: "Listen on a port or a socket inside a VM and announce each connection, for SSH.",
			Toolset:     op.PeopleOnly,
			Effect:      op.Change,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesGuest,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			// A command could listen too. The connections lead to the caller, and not to the host.
			JudgedAs: api.VMExec.Name(),
		},
		resolve: resolveListen,
		run:     runListen,
	})
}

func resolveListen(_ context.Context, c *Call, args *api.ListenArgs) (vmPlan[api.ListenArgs], error) {
	if err := checkTunnelStreams(c.Streams); err != nil {
		return vmPlan[api.ListenArgs]{}, err
	}
	if err := checkGuestAddress(args.GuestAddress); err != nil {
		return vmPlan[api.ListenArgs]{}, err
	}
	return planInGuest(c, args, &args.Name)
}

func runListen(ctx context.Context, c *Call, plan vmPlan[api.ListenArgs]) (struct{}, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		address, err := addressInGuest(ctx, guest, plan.args.GuestAddress)
		if err != nil {
			return struct{}{}, err
		}
		frames, err := guest.ListenFrames(ctx, address)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, carryFrames(ctx, frames, c.Streams)
	})
}
