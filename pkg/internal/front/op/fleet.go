package op

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// In a fleet a call can have two halves. Jobs, files and ports belong on the caller's
// machine, the front, while the VM is on a host. These types are what the two halves of an
// operation see of each other.

// Remote is a host, as the front's half sees it.
type Remote interface {
	Caller
	// WithCopier returns a caller during whose calls the host may ask for copies.
	WithCopier(Copier) Caller
}

// Front is the caller's machine, as the host's half sees it.
type Front interface {
	// Admit returns once room has been booked for a VM that is about to start.
	Admit(ctx context.Context, v *store.VM) error
	// Copy has the front make one of a run's copies. The front reaches the run's agent
	// through agent, and only until Copy returns.
	Copy(ctx context.Context, agent Tunnel, index int) (CopyOutcome, error)
}

// Copier makes one of a run's copies. The index counts through copy_in, and then copy_out.
type Copier func(ctx context.Context, agent Tunnel, index int) (CopyOutcome, error)

// Tunnel joins the streams to one call to a guest's agent, and returns when that ends.
type Tunnel func(ctx context.Context, streams *Streams) error

// CopyOutcome is how one copy went.
type CopyOutcome struct {
	Result api.CopyResult `json:"result"`
	// LeftInGuest says that a copy out has held back work that only the guest has.
	LeftInGuest bool `json:"left_in_guest,omitempty"`
}
