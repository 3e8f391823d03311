package ops

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

// Call is what an operation knows besides its arguments.
type Call struct {
	// Services act on the home. Within a turn, they have that turn.
	*services.Services

	// Op is the operation's name.
	Op      string
	Client  op.Client
	Streams *op.Streams
	// Job is the call itself, which can go on after its caller has been answered.
	Job *job.Job
	// Engine makes further calls for this one. They pass the gate by themselves, and go to
	// the host that the caller has chosen.
	Engine op.Caller

	// Front is nil unless the call has come from the front of a fleet. FrontFiles is as
	// in op.Request.
	Front      op.Front
	FrontFiles bool

	// Scope is set before resolve, and Grant before run.
	Scope op.Scope
	Grant op.Grant

	// unresolved becomes Needs.Unresolved.
	unresolved []string
	// checkpoint is set before run, for an operation that can change a guest.
	checkpoint *callCheckpoint
}

// owns reports whether something with that owner's mark is the caller's own.
func (c *Call) owns(owner string) bool { return owner == c.Client.Owner() }

// resolvePath makes the host path in an argument canonical, in place. One that leads out of the
// caller's folders only becomes absolute, and the gate will refuse it.
func (c *Call) resolvePath(path *string) error {
	if err := c.Client.CheckHostPath(*path, c.Scope.Outside); err != nil {
		return err
	}
	resolved, isWithin, err := c.Client.ResolveWithin(*path, c.Scope.Outside)
	if err != nil {
		return err
	}
	if !isWithin {
		c.unresolved = append(c.unresolved, resolved)
	}
	*path = resolved
	return nil
}

// asJobOnceBusy returns a context whose call becomes a job with its first step of
// progress. What is refused outright, or has nothing to do, is still answered at
// once. vmName and what describe the job in lists.
func (c *Call) asJobOnceBusy(ctx context.Context, vmName, what string) context.Context {
	if !c.Job.Followable() {
		return ctx
	}
	c.Job.Describe(vmName, what)
	return progress.With(ctx, func(event progress.Event) {
		progress.Report(ctx, event)
		c.Job.Detach()
	})
}

// poll calls done until it says so or fails, or the wait is over.
func poll(ctx context.Context, wait time.Duration, done func() (bool, error)) error {
	deadline := time.Now().Add(wait)
	for {
		finished, err := done()
		if finished || err != nil || !time.Now().Before(deadline) {
			return err
		}
		if err := sleep.For(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
}

// without returns the items of list that unwanted does not have.
func without(list, unwanted []string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(item string) bool {
		return slices.Contains(unwanted, item)
	})
}
