package machine

import (
	"context"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/internal/control"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/client"
	"github.com/mirage/mirage/pkg/internal/guest/wire"
	"github.com/mirage/mirage/pkg/internal/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const observeTimeout = 5 * time.Second

// Observe asks a running guest about itself. That does not count as use, so a VM
// that is only watched still reaches its idle limit.
func Observe(ctx context.Context, v *store.VM) (wire.Info, error) {
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return wire.Info{}, explain(v, err)
	}
	defer supervisor.Close()
	if err := supervisor.Ping(ctx); err != nil {
		return wire.Info{}, explain(v, err)
	}
	ctx, cancel := observing(ctx, v)
	defer cancel()
	return observer(supervisor).Info(ctx)
}

// Diagnose returns an error, within a few seconds, if a live VM does not answer.
func Diagnose(ctx context.Context, v *store.VM) error {
	if !v.Status.State.Live() {
		return nil
	}
	supervisor, err := control.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return explain(v, err)
	}
	defer supervisor.Close()
	if err := supervisor.Ping(ctx); err != nil {
		return explain(v, err)
	}
	if v.Status.State != vm.Running || !v.Config.Agent {
		return nil
	}
	ctx, cancel := observing(ctx, v)
	defer cancel()
	return observer(supervisor).Ping(ctx)
}

// observing keeps a stuck guest from holding up a report.
func observing(ctx context.Context, v *store.VM) (context.Context, context.CancelFunc) {
	silent := errdefs.New(errdefs.AgentUnreachable, "the guest of %s has not answered for %s", v.Name, observeTimeout).
		WithHint("If it stays so, end it with `mirage stop --force %s` (vm_stop with force).", v.Name)
	return context.WithTimeoutCause(ctx, observeTimeout, silent)
}

func observer(supervisor *control.Client) *client.Client {
	return client.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		conn, _, err := supervisor.Open(ctx, control.Observer)
		return conn, err
	})
}
