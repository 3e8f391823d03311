package machine

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Guest is a connection to a live VM. Its embedded Client calls the agent.
type Guest struct {
	*agentclient.Client
	VM         *store.VM
	Supervisor *control.Client
}

// NewGuest returns a Guest that takes over a connection to the VM's supervisor.
func NewGuest(v *store.VM, supervisor *control.Client) *Guest {
	return &Guest{Client: agentclient.New(supervisor.OpenAgent), VM: v, Supervisor: supervisor}
}

// Close ends the connection. The VM runs on.
func (g *Guest) Close() error { return g.Supervisor.Close() }

// Explain turns the error of a call that was cut off into what happened to the VM.
func (g *Guest) Explain(err error) error { return explain(g.VM, err) }

// Connect returns a connection to a live VM. A suspended one is woken first, so
// that an idle limit costs its user only a moment.
func (s *Service) Connect(ctx context.Context, v *store.VM) (*Guest, error) {
	if err := s.wake(ctx, v); err != nil {
		return nil, err
	}
	if !v.Status.State.Live() {
		return nil, NotRunning(v)
	}
	supervisor, err := s.Connections.Attach(v.Status.Socket, v.Status.Protocol)
	if err != nil {
		return nil, explain(v, err)
	}
	return NewGuest(v, supervisor), nil
}

// wake starts a VM that is suspended. It waits for its turn first, because a VM also reads as
// suspended between two steps of another operation, such as a revert.
func (s *Service) wake(ctx context.Context, v *store.VM) error {
	// Resuming a VM that runs counts as a use, and waits out a suspension that has begun.
	if v.Status.State == api.StateRunning && v.Lifetime.IdleSeconds > 0 {
		resume := func(supervisor *control.Client) error { return supervisor.Resume(ctx) }
		err := Dispatch(ctx, v, Cases{Live: resume})
		if v.Status.State.Live() {
			return err
		}
	}
	if v.Status.State.Live() {
		return nil
	}
	return InTurn(ctx, v, "a wake-up", store.InOrder, func() error {
		if v.Status.State != api.StateSuspended {
			return nil
		}
		return s.Start(ctx, v, StartOptions{})
	})
}
