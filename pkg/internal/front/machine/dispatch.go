package machine

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

const (
	// attachRetries and attachPause bound the wait for a VM whose supervisor is just ending.
	attachRetries = 200
	attachPause   = 10 * time.Millisecond
)

// Cases are the two ways of doing one thing to a VM. One that is nil does nothing.
type Cases struct {
	// AtRest runs with the VM claimed, if no supervisor has it.
	AtRest func() error
	// Live runs with a connection to the VM's supervisor.
	Live func(*control.Client) error
}

// Dispatch runs the case that fits the VM's state.
func Dispatch(ctx context.Context, v *store.VM, cases Cases) error {
	atRest := func(*os.File) error {
		if cases.AtRest == nil {
			return nil
		}
		return cases.AtRest()
	}
	live := func(supervisor *control.Client) error {
		if cases.Live == nil {
			return nil
		}
		return cases.Live(supervisor)
	}
	return claimOrAttach(ctx, v, atRest, live)
}

// claimOrAttach is Dispatch for a caller that needs the claim itself. A VM can end between
// the failed claim and the attempt to attach, so it tries again when the supervisor has gone.
func claimOrAttach(
	ctx context.Context, v *store.VM, atRest func(claim *os.File) error, live func(*control.Client) error,
) error {
	for retries := 0; ; retries++ {
		claim, err := v.Claim(ctx)
		if err == nil {
			defer claim.Close()
			return atRest(claim)
		}
		if !errors.Is(err, store.ErrLive) {
			return err
		}
		if v.Err != nil {
			return brokenError(v)
		}
		supervisor, err := Attach(v)
		if err == nil {
			err = live(supervisor)
			_ = supervisor.Close()
			_ = v.Reload() // the caller finds out soon enough if it is gone
			return explain(v, err)
		}
		if !errors.Is(err, control.ErrGone) || retries == attachRetries {
			return explain(v, err)
		}
		time.Sleep(attachPause)
	}
}

// Attach connects to the supervisor that a live VM's record names.
func Attach(v *store.VM) (*control.Client, error) {
	return control.Attach(v.Status.Socket, v.Status.Protocol)
}

// WhileAtRest runs change with the VM claimed. It refuses a live VM with an error that
// ends in "must be stopped to" and the purpose.
func WhileAtRest(ctx context.Context, v *store.VM, purpose string, change func() error) error {
	refuse := func(*control.Client) error {
		return errdefs.New(api.CodeWrongState, "%s is %s, and must be stopped to %s",
			v.Name, v.Status.State, purpose).
			WithHint("Stop it with `mirage stop %s` (vm_stop).", v.Name)
	}
	return Dispatch(ctx, v, Cases{AtRest: change, Live: refuse})
}
