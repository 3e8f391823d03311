package ops

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/guestdns"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func init() {
	register(api.VMDial, &definition[api.DialArgs, vmPlan[api.DialArgs], struct{}]{
		facts: op.Facts{
			Title:       "Connect inside a VM",
			Description: "Carry one connection that is made inside a VM, for SSH and for a proxy to its ports.",
			Toolset:     op.PeopleOnly,
			Effect:      op.Change,
			AmountsTo:   op.OnlyItself(),
			Reach:       op.UsesGuest,
			Sandbox:     op.NotInSandbox,
			Cost:        op.Free,
			Route:       op.ToOwner,
			// A command could make the same connection.
			JudgedAs: api.VMExec.Name(),
		},
		resolve: resolveDial,
		run:     runDial,
	})
}

func resolveDial(_ context.Context, c *Call, args *api.DialArgs) (vmPlan[api.DialArgs], error) {
	if err := checkTunnelStreams(c.Streams); err != nil {
		return vmPlan[api.DialArgs]{}, err
	}
	if err := checkGuestAddress(args.GuestAddress); err != nil {
		return vmPlan[api.DialArgs]{}, err
	}
	hasAddress := args.Port != 0 || args.Socket != ""
	if hasAddress == (args.Accepted != "") {
		return vmPlan[api.DialArgs]{}, errdefs.New(api.CodeInvalidArgument, "a connection needs one target").
			WithHint("Give a port, a socket or the id of an accepted connection.")
	}
	return planInGuest(c, args, &args.Name)
}

func runDial(ctx context.Context, c *Call, plan vmPlan[api.DialArgs]) (struct{}, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		frames, err := dialInGuest(ctx, guest, plan.args)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, carryFrames(ctx, frames, c.Streams)
	})
}

func checkGuestAddress(address api.GuestAddress) error {
	if address.Socket != "" && (address.Host != "" || address.Port != 0) {
		return errdefs.New(api.CodeInvalidArgument, "both a socket and a TCP address were given").
			WithHint("Give one of them.")
	}
	return nil
}

func dialInGuest(ctx context.Context, guest *machine.Guest, args api.DialArgs) (agentclient.Frames, error) {
	if args.Accepted != "" {
		return guest.PickUpFrames(ctx, args.Accepted)
	}
	if args.Host == "" && args.Socket == "" {
		return guest.DialFrames(ctx, args.Port)
	}
	address, err := addressInGuest(ctx, guest, args.GuestAddress)
	if err != nil {
		return nil, err
	}
	frames, err := guest.ConnectFrames(ctx, address)
	// The agent in an old saved memory can still reach the guest's own ports.
	isLoopback := slices.Contains([]string{"localhost", "127.0.0.1", "::1"}, args.Host)
	if isLoopback && errdefs.Is(err, api.CodeUnsupported) {
		return guest.DialFrames(ctx, args.Port)
	}
	return frames, err
}

// addressInGuest looks up the host's name. Without one, a port is on the loopback.
func addressInGuest(ctx context.Context, guest *machine.Guest, given api.GuestAddress) (wire.Address, error) {
	if given.Socket != "" {
		return wire.Address{Socket: given.Socket, User: given.User}, nil
	}
	hosts, err := guestdns.LookUp(ctx, guest, cmp.Or(given.Host, "localhost"))
	return wire.Address{Hosts: hosts, Port: given.Port, User: given.User}, err
}

// carryFrames passes a call's frames on in both directions, until the agent or the caller hangs
// up. Plain bytes would not do, since a caller's output cannot be half closed. The package
// guestnet is the other end.
func carryFrames(ctx context.Context, frames agentclient.Frames, streams *op.Streams) error {
	defer frames.Close()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = frames.Close() })
	go func() {
		defer panics.Log()
		// After a failed write, the agent's last frames may still be on their way.
		if _, err := io.Copy(frames, streams.Stdin); err == nil {
			hangUp()
		}
	}()
	_, err := io.Copy(streams.Stdout, frames)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // Hanging up is an ordinary way to end a connection.
	}
	return err
}
