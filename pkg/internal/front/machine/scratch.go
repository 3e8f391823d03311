package machine

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// A scratch VM is that of a run, a spare or a helper. A front holds it through a connection
// to its supervisor, which destroys the VM when that connection ends.

const (
	// holdTimeout is how long a scratch VM waits for the front that spawned it to hold it.
	holdTimeout = 10 * time.Second
	// destroyTimeout bounds all the steps of Destroy together.
	destroyTimeout = time.Minute
)

// Launch makes a scratch VM and has a supervisor begin to start it. Nobody holds it yet.
func (s *Service) Launch(ctx context.Context, base Base, record store.Record, launch control.Launch) (*Guest, error) {
	v, claim, err := s.Instantiate(ctx, base, record)
	if err != nil {
		return nil, err
	}
	defer claim.Close()
	launch.FromTemplate = base.IsTemplate
	supervisor, err := s.Spawner.Spawn(ctx, v, claim, launch)
	if err != nil {
		return nil, errors.Join(err, v.Destroy(ctx))
	}
	return NewGuest(v, supervisor), nil
}

// LaunchHeld is Launch for a VM that must not outlive this process.
func (s *Service) LaunchHeld(
	ctx context.Context, base Base, record store.Record, launch control.Launch,
) (*Guest, error) {
	launch.HolderTimeout = holdTimeout
	guest, err := s.Launch(ctx, base, record, launch)
	if err != nil {
		return nil, err
	}
	if err := guest.Supervisor.Hold(ctx); err != nil {
		return nil, errors.Join(err, guest.Destroy())
	}
	return guest, nil
}

// LaunchReady is LaunchHeld followed by AwaitReady.
func (s *Service) LaunchReady(
	ctx context.Context, base Base, record store.Record, launch control.Launch,
) (*Guest, error) {
	guest, err := s.LaunchHeld(ctx, base, record, launch)
	if err != nil {
		return nil, err
	}
	if err := guest.AwaitReady(ctx); err != nil {
		return nil, err
	}
	return guest, nil
}

// AwaitReady waits until a scratch VM can run commands. It destroys one that fails to.
func (g *Guest) AwaitReady(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			_ = g.Destroy()
		}
	}()
	if err := g.Supervisor.Ready(ctx); err != nil {
		return g.Explain(err)
	}
	return g.VM.Reload()
}

// Destroy ends a scratch VM, and deletes it.
func (g *Guest) Destroy() error {
	ctx, cancel := context.WithTimeout(context.Background(), destroyTimeout)
	defer cancel()
	err := cutPowerThrough(ctx, g.Supervisor)
	_ = g.Supervisor.Close()
	if err == nil {
		return nil // the supervisor deletes it
	}
	if err := kill(ctx, g.VM); err != nil {
		return err
	}
	claim, err := g.VM.Claim(ctx)
	if err != nil {
		return nil //nolint:nilerr // the next sweep finds whatever is left
	}
	defer claim.Close()
	return g.VM.Destroy(ctx)
}
