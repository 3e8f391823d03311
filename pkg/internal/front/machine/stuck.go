package machine

import (
	"context"
	"errors"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// unrecordedTimeout is how long a supervisor may hold a VM whose record does not name it.
const unrecordedTimeout = 2 * time.Second

// IsStuck reports whether a VM has a supervisor that does not answer.
func IsStuck(ctx context.Context, v *store.VM) bool {
	if !v.Status.State.Live() {
		return false
	}
	supervisor, err := attachAndPing(ctx, v)
	if err == nil {
		supervisor.Close()
	}
	return errors.Is(err, control.ErrUnresponsive)
}

// attachAndPing returns a live VM's supervisor, if that answers within a few seconds.
func attachAndPing(ctx context.Context, v *store.VM) (*control.Client, error) {
	supervisor, err := Attach(v)
	if err != nil {
		return nil, err
	}
	if err := supervisor.Ping(ctx); err != nil {
		supervisor.Close()
		return nil, err
	}
	return supervisor, nil
}

// killUnrecorded ends a supervisor that is stuck just before it records a start, or just
// after it has recorded the end. No socket leads to it, so it cannot be asked.
func killUnrecorded(ctx context.Context, v *store.VM) (killed bool, err error) {
	isHeldAtRest := func() bool { return v.Claimed() && v.Reload() == nil && !v.Status.State.Live() }
	if !isHeldAtRest() || !control.HasSupervisor(v.ClaimPath(), v.Status.Socket) {
		return false, nil
	}
	err = job.Poll(ctx, unrecordedTimeout, func() (bool, error) { return !isHeldAtRest(), nil })
	if err != nil || !isHeldAtRest() {
		return false, err
	}
	return true, kill(ctx, v)
}
