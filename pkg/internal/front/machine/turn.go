package machine

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// InTurn runs work while no other operation changes the VM; see store.Turn. During work, v and
// v.Home() carry the turn. If a forced operation cuts the work short, the error names it.
func InTurn(ctx context.Context, v *store.VM, operation string, urgency store.Urgency, work func() error) error {
	end, err := v.TakeTurn(ctx, operation, urgency)
	if err != nil {
		return err
	}
	defer end()
	err = work()
	if err == nil {
		return nil
	}
	if overtaken := v.CheckTurn(); overtaken != nil {
		return overtaken
	}
	// The caller has not cancelled, so the supervisor has, as when a time to live runs out.
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return errdefs.New(api.CodeWrongState, "%s ended during %s", v.Name, operation).
			WithHint("See why with `mirage info %s` (vm_info).", v.Name)
	}
	return err
}
