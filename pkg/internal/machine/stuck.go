package machine

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/internal/control"
	"github.com/mirage/mirage/pkg/internal/job"
	"github.com/mirage/mirage/pkg/internal/store"
)

// unrecordedTimeout is how long a supervisor may hold a VM whose record does not name it.
const unrecordedTimeout = 2 * time.Second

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
