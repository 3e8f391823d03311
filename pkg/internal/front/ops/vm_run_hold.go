package ops

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// A run with hold has no command. Its caller uses the VM through other calls, and as with any run,
// the VM ends with that caller.

func checkHold(args api.RunArgs, streams *op.Streams) error {
	switch {
	case !args.Hold:
		return nil
	case hasCommand(args.CommandArgs) || args.UseEntrypoint || args.Background:
		return errdefs.New(api.CodeInvalidArgument, "a run with hold has no command").
			WithHint("Run commands in its VM with `mirage exec` (vm_exec).")
	case !streams.HasInput() || !streams.TakesOutput():
		return errdefs.New(api.CodeInvalidArgument, "hold needs a caller that streams input and output").
			WithHint("For a VM that lasts between calls, use `mirage create` (vm_create).")
	}
	return nil
}

// holdVM takes the place of runCommand. It tells the caller the VM's name, and then waits for the
// end of the caller's input, of the time-out or of the VM.
func holdVM(
	ctx context.Context, c *Call, guest *machine.Guest, args api.CommandArgs,
) (result api.CommandResult, err error) {
	c.Job.Describe(guest.VM.Name, "")
	if _, err := fmt.Fprintln(c.Streams.Stdout, guest.VM.Name); err != nil {
		return result, err
	}
	released := make(chan error, 1)
	go func() {
		defer panics.Log()
		_, err := io.Copy(io.Discard, c.Streams.Stdin)
		released <- err
	}()
	var expired <-chan time.Time
	if *args.TimeoutS > 0 {
		expired = time.After(time.Duration(*args.TimeoutS * float64(time.Second)))
	}

	began := time.Now()
	defer func() { result.DurationMS = time.Since(began).Milliseconds() }()
	// Nothing announces that another call has ended the VM, and its room in a quota should not stay taken.
	checks := time.Tick(time.Second)
	for {
		select {
		case err := <-released:
			return result, err
		case <-ctx.Done():
			return result, ctx.Err()
		case <-expired:
			return api.CommandResult{ExitCode: wire.ExitTimedOut, TimedOut: true}, nil
		case <-checks:
			if hasEnded(c, guest.VM.ID) {
				return api.CommandResult{Notices: []string{"The VM ended while it was held."}}, nil
			}
		}
	}
}

func hasEnded(c *Call, vmID string) bool {
	v, err := c.Home.ByID(vmID)
	if err != nil {
		return errdefs.Is(err, api.CodeNotFound)
	}
	return !v.Status.State.Live()
}
