package agentclient

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// maxGeneration bounds each value of a wire.Generation, which the host stores.
const maxGeneration = 64

// PrepareServices readies the guest for services. An agent that is older than the call runs
// them as plain commands, and has the zero Generation.
func (c *Client) PrepareServices(ctx context.Context) (wire.Generation, error) {
	generation, err := ask(ctx, c, wire.CallPrepareServices, wire.None{})
	if errdefs.Is(err, api.CodeUnsupported) {
		return wire.Generation{}, nil
	}
	bounded := func(value string) string { return wire.Printable(value[:min(len(value), maxGeneration)]) }
	return wire.Generation{Boot: bounded(generation.Boot), Agent: bounded(generation.Agent)}, err
}

// RunService follows a run of the named service as a Stream does, and starts exec first unless
// the guest has that run. So the caller need not know whether an earlier request has arrived.
// The end of ctx kills the service.
func (f *Follower) RunService(
	ctx context.Context, c *Client, name string, exec wire.Exec,
) (wire.Exit, error) {
	exec.ID = f.run.request.Exec.ID
	request := wire.Attach{Exec: exec, Service: name, OutputOffset: f.Position().Output}
	if request.OutputOffset > 0 {
		return f.Resume(ctx, c)
	}
	stream, err := begin(ctx, c, wire.CallExec, request)
	if err != nil {
		return wire.Exit{}, err
	}
	return f.run.follow(ctx, stream)
}
