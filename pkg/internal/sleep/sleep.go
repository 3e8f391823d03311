// Package sleep waits in a way that a context can cut short.
package sleep

import (
	"context"
	"time"
)

// For waits that long. If ctx ends first, it returns the cause.
func For(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
