package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// atTerminal reports whether the caller is a person at the CLI, who alone has no profile.
func atTerminal(c *call) bool { return c.Client.Profile == "" }

// asJobOnceBusy returns a context whose call becomes a job with its first step of
// progress. What is refused outright, or has nothing to do, is still answered at
// once. vm and what describe the job in lists.
func asJobOnceBusy(ctx context.Context, vm, what string) context.Context {
	current := job.Current(ctx)
	if !current.Followable() {
		return ctx
	}
	current.Describe(vm, what)
	return progress.With(ctx, func(event progress.Event) {
		progress.Report(ctx, event)
		current.Detach()
	})
}
