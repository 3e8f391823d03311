package ops

import (
	"context"
	"errors"
	"io"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMTunnel, &definition[api.TunnelArgs, vmPlan[api.TunnelArgs], struct{}]{
		facts: op.Facts{
			Title: "Reach a VM's agent",
			Description: "Carry one call to a VM's agent, for a front on another machine that copies " +
				"files or forwards a port.",
			Toolset:   op.PeopleOnly,
			Effect:    op.Change,
			AmountsTo: op.OnlyItself(),
			Reach:     op.UsesGuest,
			Sandbox:   op.NotInSandbox,
			Cost:      op.Free,
			Route:     op.ToOwner,
			// The agent does whatever it is asked.
			JudgedAs: api.VMExec.Name(),
		},
		resolve: resolveTunnel,
		run:     runTunnel,
		changes: changeOfTunnel,
	})
}

func resolveTunnel(
	_ context.Context, c *Call, args *api.TunnelArgs,
) (vmPlan[api.TunnelArgs], error) {
	if err := checkTunnelStreams(c.Streams); err != nil {
		return vmPlan[api.TunnelArgs]{}, err
	}
	return planInGuest(c, args, &args.Name)
}

// changeOfTunnel goes by what the front says, since the host does not read what a tunnel carries.
func changeOfTunnel(plan vmPlan[api.TunnelArgs]) guestChange {
	if plan.args.CopyTo == "" {
		return guestChange{}
	}
	return guestChange{vm: plan.vm, text: plan.args.CopyTo, partOf: api.FileCopy.Name()}
}

func runTunnel(ctx context.Context, c *Call, plan vmPlan[api.TunnelArgs]) (struct{}, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (struct{}, error) {
		return struct{}{}, tunnelTo(guest, c.checkpoint.name)(ctx, c.Streams)
	})
}

func checkTunnelStreams(streams *op.Streams) error {
	if !streams.HasInput() || !streams.TakesOutput() {
		return errdefs.New(api.CodeInvalidArgument, "a tunnel needs streams")
	}
	return nil
}

// tunnelOpen says that the agent has been reached. Nothing comes out of a tunnel before it but
// the name of the checkpoint that was taken for it, if any.
const tunnelOpen = "\x00"

// tunnelTo returns the host's end of a tunnel.
func tunnelTo(guest *machine.Guest, checkpoint string) op.Tunnel {
	return func(ctx context.Context, streams *op.Streams) error {
		if err := checkTunnelStreams(streams); err != nil {
			return err
		}
		agent, err := guest.Supervisor.OpenAgent(ctx)
		if err != nil {
			return err
		}
		defer agent.Close()
		context.AfterFunc(ctx, func() { _ = agent.Close() })
		go func() {
			defer panics.Log()
			_, _ = io.Copy(agent, streams.Stdin)
		}()
		_, err = io.Copy(streams.Stdout, io.MultiReader(strings.NewReader(checkpoint+tunnelOpen), agent))
		return err
	}
}

// agentThrough returns a client that opens a tunnel for each of its calls.
func agentThrough(tunnel op.Tunnel) *agentclient.Client {
	return agentclient.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		end, _, err := openTunnel(ctx, tunnel)
		return end, err
	})
}

// openTunnel returns the front's end of a tunnel. ctx bounds only the opening.
func openTunnel(ctx context.Context, tunnel op.Tunnel) (_ io.ReadWriteCloser, checkpoint string, err error) {
	lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
	toAgent, writer := io.Pipe()
	reader, fromAgent := io.Pipe()
	end := tunnelEnd{reader: reader, writer: writer, cancel: cancel}
	go func() {
		streams := &op.Streams{Stdin: toAgent, Stdout: fromAgent, Stderr: io.Discard}
		err := panics.Catch(func() error { return tunnel(lifetime, streams) })
		_ = fromAgent.CloseWithError(err)
		_ = toAgent.Close()
	}()

	stop := context.AfterFunc(ctx, func() { _ = end.Close() })
	defer stop()
	checkpoint, err = awaitOpening(reader)
	if err != nil {
		_ = end.Close()
		return nil, "", err
	}
	return end, checkpoint, nil
}

// awaitOpening reads a byte at a time, since what follows tunnelOpen is the agent's.
func awaitOpening(reader io.Reader) (checkpoint string, err error) {
	next := make([]byte, len(tunnelOpen))
	for {
		if _, err := io.ReadFull(reader, next); err != nil {
			return "", err
		}
		if string(next) == tunnelOpen {
			return checkpoint, nil
		}
		checkpoint += string(next)
		if err := vm.CheckName(checkpoint); err != nil {
			return "", err
		}
	}
}

type tunnelEnd struct {
	reader *io.PipeReader
	writer *io.PipeWriter
	cancel context.CancelFunc
}

func (t tunnelEnd) Read(p []byte) (int, error)  { return t.reader.Read(p) }
func (t tunnelEnd) Write(p []byte) (int, error) { return t.writer.Write(p) }

func (t tunnelEnd) Close() error {
	t.cancel()
	return errors.Join(t.reader.Close(), t.writer.Close())
}
