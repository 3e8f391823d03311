package catalog

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/job"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// atTerminal reports whether the caller is a person at the CLI, who alone has no profile.
func atTerminal(c *call) bool { return c.Client.Profile == "" }

// asJobOnceBusy returns a context whose call becomes a job with its first step of
// progress. What is refused outright, or has nothing to do, is still answered at
// once. vm and what describe the job in lists.
func asJobOnceBusy(ctx context.Context, c *call, vm, what string) context.Context {
	// Only a worker has spares, and only its jobs can be followed: those of a
	// fleet's host would be unknown on the caller's machine.
	if c.Host.Spares == nil {
		return ctx
	}
	current := job.Current(ctx)
	current.Describe(vm, what)
	return progress.With(ctx, func(event progress.Event) {
		progress.Report(ctx, event)
		current.Detach()
	})
}
