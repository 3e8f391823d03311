package store

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

// claimPause is the wait between tries for a claim that another front has.
const claimPause = 2 * time.Millisecond

// ErrLive says that a supervisor holds the VM.
var ErrLive = errors.New("the VM is live")

// ClaimPath returns the path of the lock that Claim takes.
func (v *VM) ClaimPath() string { return v.Path(claimFile) }

// Claimed reports whether any process holds the VM.
func (v *VM) Claimed() bool { return hostfs.Held(v.ClaimPath()) }

// Claim takes the VM for the caller alone, until the result is closed. A
// supervisor inherits the claim and keeps it for as long as the VM lives, so
// the one lock gives both exclusion and liveness. Claim waits for another front
// to finish, but returns ErrLive rather than wait for a supervisor.
func (v *VM) Claim(ctx context.Context) (*os.File, error) {
	ctx, done := v.home.limitLockWait(ctx)
	defer done()
	// A caller without a turn must not wait for ever either.
	ctx, cancel := context.WithTimeoutCause(ctx, lockTimeout, heldUpError(v.Name))
	defer cancel()
	for {
		if err := v.CheckTurn(); err != nil {
			return nil, err
		}
		claim, lockErr := hostfs.TryLock(v.ClaimPath())
		if lockErr == nil {
			if err := v.recoverFromCrash(); err != nil {
				_ = claim.Close()
				return nil, err
			}
			return claim, nil
		}
		// If the VM has been deleted, that says more than the lock's error.
		if err := v.Reload(); err != nil {
			return nil, err
		}
		if !errors.Is(lockErr, hostfs.ErrLocked) {
			return nil, lockErr
		}
		if v.Status.State.Live() || v.Status.State == api.StateBroken {
			return nil, ErrLive
		}
		if err := sleep.For(ctx, claimPause); err != nil {
			return nil, err
		}
	}
}

// recoverFromCrash reads the record of a VM that the caller has just claimed. If that says
// that it is live, its supervisor has died, and this cleans up after it.
func (v *VM) recoverFromCrash() error {
	if err := v.readStored(); err != nil {
		return err
	}
	if !v.Status.State.Live() {
		return nil
	}
	v.home.removeDeadSocket(v.home.ownSocket(v.Status.Socket))
	v.RemoveUnusedFiles()
	v.LiveMemory().Remove()
	// On a full disk the record stays stale, and the VM can still be deleted.
	_ = v.Update(func(r *Record) { r.Status = crashedStatus() })
	v.Status = crashedStatus()
	return nil
}

// ClaimToEnd is Claim for ending or deleting a VM. A forced operation goes ahead without the claim
// if a front that it has overtaken keeps it, since that one can commit nothing any more.
func (v *VM) ClaimToEnd(ctx context.Context) (release func(), err error) {
	claim, err := v.Claim(ctx)
	if err == nil {
		return func() { _ = claim.Close() }, nil
	}
	turn := v.turn()
	if errors.Is(err, errHeldUp) && turn != nil && turn.overtook {
		return func() {}, nil
	}
	return nil, err
}

// LockInput waits until the caller alone has the VM's keyboard and pointer, so that the
// keys of two calls do not mix. Closing the result lets go of them.
func (v *VM) LockInput(ctx context.Context) (*os.File, error) {
	return hostfs.Lock(ctx, v.Path(inputLockFile))
}
