package store

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// These bound the wait for a lock that is only ever held briefly.
const (
	lockTimeout       = time.Minute
	forcedLockTimeout = 2 * time.Second
)

// errHeldUp says that another process has kept a lock for too long.
var errHeldUp = errors.New("held up by another Mirage process")

func heldUpError(what string) error {
	return errdefs.New(api.CodeTimeout, "%s is %w", what, errHeldUp).
		WithHint("Let a stopped `mirage` carry on with `fg` or `kill -CONT`, or end it. Then call again.")
}

// limitLockWait returns the context in which to wait for a lock, and a function to call after
// the wait. Only a caller with a turn gets a limit. A supervisor has none, and waits for as
// long as it takes.
func (h Home) limitLockWait(ctx context.Context) (_ context.Context, done func()) {
	turn := h.activeTurn()
	if turn == nil {
		return ctx, func() {}
	}
	timeout := lockTimeout
	switch {
	case turn.timedOut.Load():
		timeout = 0
	case turn.urgency == Forced:
		timeout = forcedLockTimeout
	}
	limited, cancel := context.WithTimeoutCause(ctx, timeout, heldUpError(turn.operation+" of "+turn.vmName))
	return limited, func() {
		if turn.urgency == Forced && errors.Is(context.Cause(limited), errHeldUp) {
			turn.timedOut.Store(true)
		}
		cancel()
	}
}

// withLock runs change with a folder locked. It waits for the lock until ctx ends.
func withLock(ctx context.Context, dir string, change func() error) error {
	lock, err := hostfs.LockDir(ctx, dir)
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// withLockInTurn is withLock with the limit of limitLockWait.
func (h Home) withLockInTurn(ctx context.Context, dir string, change func() error) error {
	limited, done := h.limitLockWait(ctx)
	lock, err := hostfs.LockDir(limited, dir)
	done()
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// withNamesLock keeps out every other call that gives a VM a name, or takes one away.
func (h Home) withNamesLock(ctx context.Context, change func() error) error {
	return h.withLockInTurn(ctx, h.path(namesDir), change)
}

// withRecordLock keeps out every other writer of the VM's record.
func (v *VM) withRecordLock(change func() error) error {
	gotLock := false
	err := v.home.withLockInTurn(context.Background(), v.Dir, func() error {
		gotLock = true
		return change()
	})
	if !gotLock && errors.Is(err, fs.ErrNotExist) {
		return deletedError(v.Name, "")
	}
	return err
}
