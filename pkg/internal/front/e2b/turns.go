package e2b

import (
	"context"
	"sync"
)

// turns lets one request at a time change a sandbox or a snapshot. Each change takes several
// calls, between which the engine would let another in.
type turns struct {
	// taken has a channel for each key whose turn is under way, which is closed at its end.
	taken sync.Map
}

// take waits for a key's turn.
func (t *turns) take(ctx context.Context, key string) (end func(), err error) {
	ended := make(chan struct{})
	for {
		other, isTaken := t.taken.LoadOrStore(key, ended)
		if !isTaken {
			return func() {
				t.taken.Delete(key)
				close(ended)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// inTurn has a route wait for the turn of the sandbox in its path.
func inTurn(route controlRoute) controlRoute {
	return func(c *controlCall, ctx context.Context) error {
		end, err := c.turns.take(ctx, c.r.PathValue("id"))
		if err != nil {
			return err
		}
		defer end()
		return route(c, ctx)
	}
}
