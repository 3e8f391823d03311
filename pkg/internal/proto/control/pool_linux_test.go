package control_test

import (
	"context"
	"errors"
	"os"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func newPool(t *testing.T) *control.Pool {
	pool := &control.Pool{}
	t.Cleanup(pool.Close)
	return pool
}

// borrow returns a client whose connection has carried a call.
func borrow(t *testing.T, pool *control.Pool, v *store.VM) *control.Client {
	t.Helper()
	supervisor, err := pool.Attach(v.Status.Socket, v.Status.Protocol)
	rig.Must(t, err)
	t.Cleanup(func() { _ = supervisor.Close() })
	rig.Must(t, supervisor.Ready(t.Context()))
	return supervisor
}

func TestPoolLendsAConnectionToOneClientAtATime(t *testing.T) {
	v := machinetest.Running(t, machinetest.New(t), "box")
	pool := newPool(t)
	first := borrow(t, pool, v)
	rig.Must(t, first.Close())

	// Without the socket, only the connection that exists can reach the supervisor.
	hidden := v.Status.Socket + ".hidden"
	rig.Must(t, os.Rename(v.Status.Socket, hidden))
	defer os.Rename(hidden, v.Status.Socket) //nolint:errcheck // the clean-up would fail too
	second := borrow(t, pool, v)

	rig.Must(t, first.Close())
	_, err := pool.Attach(v.Status.Socket, v.Status.Protocol)
	rig.Equal(t, "a third client has to connect", errors.Is(err, control.ErrGone), true)
	rig.Must(t, second.Ready(t.Context()))
}

func TestClosingAPooledClientEndsItsCalls(t *testing.T) {
	v := machinetest.Running(t, machinetest.New(t), "box")
	supervisor := borrow(t, newPool(t), v)
	stream, err := supervisor.OpenAgent(t.Context())
	rig.Must(t, err)
	defer stream.Close()

	rig.Must(t, supervisor.Close())

	_, err = stream.Read(make([]byte, 1))
	rig.Equal(t, "an open stream is cancelled", errors.Is(err, context.Canceled), true)
	err = supervisor.Pause(t.Context())
	rig.Equal(t, "a later call is cancelled", errors.Is(err, context.Canceled), true)
}

func TestPoolDropsTheConnectionToASupervisorThatHasEnded(t *testing.T) {
	v := machinetest.Running(t, machinetest.New(t), "box")
	pool := newPool(t)
	rig.Must(t, borrow(t, pool, v).Close())

	_, err := attach(t, v).Stop(t.Context(), true)
	rig.Must(t, err)

	rig.Eventually(t, "the pool says that it has gone", func() bool {
		supervisor, err := pool.Attach(v.Status.Socket, v.Status.Protocol)
		if err == nil {
			_ = supervisor.Close()
		}
		return errors.Is(err, control.ErrGone)
	})
}
