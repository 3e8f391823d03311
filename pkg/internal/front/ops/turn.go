package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// queueing says how a call waits for the other operations on its VM.
type queueing int

const (
	// inOrder waits until those ahead of it have ended.
	inOrder queueing = iota
	// byForce cuts them short.
	byForce
	// byForceIfStuck is for a call that is a way out of a VM which does not answer. Each
	// call ahead of it would first wait for that VM in vain.
	byForceIfStuck
	// onlyLooking does not wait, since the call changes nothing.
	onlyLooking
)

// forcedIf returns byForce for a call with the argument force.
func forcedIf(force bool) queueing {
	if force {
		return byForce
	}
	return inOrder
}

// unlessDryRun returns onlyLooking for a call with the argument dry_run.
func (q queueing) unlessDryRun(dryRun bool) queueing {
	if dryRun {
		return onlyLooking
	}
	return q
}

// inTurn runs work while no other operation changes the VM. work must use the Call that
// it is given, which has the turn. A call that only copies a VM needs none of this, since
// the copy takes a turn for just that moment.
func inTurn[Out any](
	ctx context.Context, c *Call, ref vmRef, how queueing, work func(*Call, *store.VM) (Out, error),
) (Out, error) {
	var out Out
	v, err := ref.load(c)
	if err != nil {
		return out, err
	}
	if how == onlyLooking {
		return work(c, v)
	}

	// A call that is kept waiting, or is cut short, is told this name.
	name := c.Op
	urgency := store.InOrder
	if how == byForce {
		name += " with force"
		urgency = store.Forced
	}
	if how == byForceIfStuck && machine.IsStuck(ctx, v) {
		urgency = store.Forced
	}
	err = c.InTurn(ctx, v, name, urgency, func(inTurn *services.Services) error {
		holder := *c
		holder.Services = inTurn
		// The VM may have changed during the wait.
		v, err := ref.load(&holder)
		if err != nil {
			return err
		}
		out, err = work(&holder, v)
		return err
	})
	return out, err
}
