package ops

import (
	"context"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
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
	if args.Port == 0 {
		return vmPlan[api.DialArgs]{}, errdefs.New(api.CodeInvalidArgument, "0 is not a port")
	}
	return planInGuest(c, args, &args.Name)
}

func runDial(ctx context.Context, c *Call, plan vmPlan[api.DialArgs]) (struct{}, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		frames, err := guest.DialFrames(ctx, plan.args.Port)
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, carryFrames(ctx, frames, c.Streams)
	})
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
