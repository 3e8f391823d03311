package machine

import (
	"context"
	"errors"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// InTurn runs work while no other operation changes the VM. The host that work gets has the
// turn, and so has v. If a forced operation cuts the work short, the error names it.
func (h *Host) InTurn(ctx context.Context, v *store.VM, operation string, urgency store.Urgency, work func(*Host) error) error {
	end, err := v.TakeTurn(ctx, operation, urgency)
	if err != nil {
		return err
	}
	defer end()
	inTurn := *h
	inTurn.Home = v.Home()
	err = work(&inTurn)
	if err == nil {
		return nil
	}
	if overtaken := v.CheckTurn(); overtaken != nil {
		return overtaken
	}
	// The supervisor has ended the call, as it does when a time to live runs out.
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		return errdefs.New(api.CodeWrongState, "%s ended during %s", v.Name, operation).
			WithHint("See why with `mirage info %s` (vm_info).", v.Name)
	}
	return err
}
