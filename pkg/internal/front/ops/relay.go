package ops

import (
	"context"
	"io"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
)

// Relay is a call that the front of a fleet has to make on a host. Most pass as they are.
// But jobs, files and ports belong with the caller, so an operation that uses them has a
// half that runs on the front.
type Relay struct {
	Request op.Request
	Job     *job.Job
	Host    op.Remote
	// RunHere runs the request as another operation, under this machine's gate.
	RunHere func(context.Context, Operation) (op.Result, error)

	// facts are those of the operation, which its half shares.
	facts op.Facts
}

// runFrontHalf runs the call with another resolve and run, which concern only this machine.
func runFrontHalf[Args any, P op.Plan, Out any](
	ctx context.Context,
	r Relay,
	resolve func(context.Context, *Call, *Args) (P, error),
	run func(context.Context, *Call, P) (Out, error),
) (op.Result, error) {
	half := &definition[Args, P, Out]{facts: r.facts, resolve: resolve, run: run}
	return r.RunHere(ctx, half.described())
}

// agentOf returns a client for the agent of a VM on the host.
func (r Relay) agentOf(name string) *agentclient.Client {
	return agentThrough(r.tunnel(api.TunnelArgs{Name: name}))
}

// agentForCopyIn is agentOf for a call that copies to guestPath. A copy takes several tunnels, and
// is one step. So only the first asks the host for a checkpoint, and the others wait for that.
func (r Relay) agentForCopyIn(c *Call, name, guestPath string) *agentclient.Client {
	c.checkpoint = &callCheckpoint{change: guestChange{vm: vmRef{name: name}}}
	var opening sync.Mutex
	args := api.TunnelArgs{Name: name, CopyTo: guestPath}
	return agentclient.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		opening.Lock()
		defer opening.Unlock()
		end, checkpoint, err := openTunnel(ctx, r.tunnel(args))
		if err == nil && args.CopyTo != "" {
			args.CopyTo = ""
			c.noteCheckpoint(checkpoint)
		}
		return end, err
	})
}

func (r Relay) tunnel(args api.TunnelArgs) op.Tunnel {
	return func(ctx context.Context, streams *op.Streams) error {
		req := op.Request{Client: r.Request.Client, Streams: streams}
		_, err := op.Invoke(ctx, r.Host, req, api.VMTunnel, args)
		return err
	}
}
