package machine

import (
	"context"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/spawn"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const observeTimeout = 5 * time.Second

// Observation is what a running guest says of itself.
type Observation struct {
	wire.Info
	// OlderAgent says that its agent is not the one that a boot would bring.
	OlderAgent bool
}

// Observe asks a running guest about itself. That does not count as use, so a VM
// that is only watched still reaches its idle limit.
func Observe(ctx context.Context, v *store.VM) (Observation, error) {
	supervisor, err := Attach(v)
	if err != nil {
		return Observation{}, explain(v, err)
	}
	defer supervisor.Close()
	if err := supervisor.Ping(ctx); err != nil {
		return Observation{}, explain(v, err)
	}
	ctx, cancel := withObserveTimeout(ctx, v)
	defer cancel()
	guest := observerClient(supervisor)
	info, err := guest.Info(ctx)
	if err != nil {
		return Observation{}, err
	}
	// Without an agent on the host to compare with, the guest's is not known to be older.
	currentAgent, _ := spawn.AgentPath(v.Config)
	isCurrent, err := guest.IsBuildOf(ctx, currentAgent)
	return Observation{Info: info, OlderAgent: err == nil && !isCurrent}, nil
}

// Diagnose returns an error, within a few seconds, if a live VM does not answer.
func Diagnose(ctx context.Context, v *store.VM) error {
	if !v.Status.State.Live() {
		return nil
	}
	supervisor, err := attachAndPing(ctx, v)
	if err != nil {
		return explain(v, err)
	}
	defer supervisor.Close()
	hasBooted := v.Status.State == api.StateRunning || v.Status.State == api.StatePaused
	if !hasBooted || !v.Config.Agent {
		return nil
	}
	ctx, cancel := withObserveTimeout(ctx, v)
	defer cancel()
	err = observerClient(supervisor).Ping(ctx)
	if errdefs.Is(err, api.CodeWrongState) {
		return nil // It is paused, and its hypervisor has answered.
	}
	return err
}

// withObserveTimeout keeps a stuck guest from holding up a report.
func withObserveTimeout(ctx context.Context, v *store.VM) (context.Context, context.CancelFunc) {
	silent := errdefs.New(api.CodeAgentUnreachable, "the guest of %s has not answered for %s",
		v.Name, observeTimeout).
		WithHint("If it stays so, end it with `mirage stop --force %s` (vm_stop with force).", v.Name)
	return context.WithTimeoutCause(ctx, observeTimeout, silent)
}

// observerClient calls the agent in a way that does not count as use.
func observerClient(supervisor *control.Client) *agentclient.Client {
	return agentclient.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, _, err := supervisor.Open(ctx, control.Observer)
		return conn, err
	})
}
