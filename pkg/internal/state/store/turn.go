package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// turnFile is locked by the operation that is changing a VM, and names it.
const turnFile = "turn.lock"

const (
	// heartbeat is how often the holder of a turn shows that its process runs.
	heartbeat = time.Second
	// frozenAfter is how long it may fail to, before those who wait give up.
	frozenAfter = 10 * time.Second
	// longestWait bounds the wait for one operation that does run.
	longestWait = 5 * time.Minute
	// forcedWait is how long a forced operation waits for a turn.
	forcedWait = time.Second
	// lockWait and forcedLockWait bound the wait for a lock that is only ever held briefly.
	lockWait       = time.Minute
	forcedLockWait = 2 * time.Second
)

// Urgency says how an operation gets its turn.
type Urgency int

// The urgencies.
const (
	// InOrder waits for the operation that has the turn.
	InOrder Urgency = iota
	// Forced takes the turn from one that keeps it for more than a moment.
	Forced
)

// Turn is one operation's right to change a VM. An operation such as a revert has several
// steps, between which the VM is stopped or claimed by nobody, and the turn covers them all.
type Turn struct {
	vmID, vmName string
	operation    string
	urgency      Urgency
	file         *os.File
	// overtook says that the turn was taken from another operation.
	overtook bool
	// timedOut says that a forced operation has spent its wait for locks.
	timedOut atomic.Bool

	ended chan struct{}
	end   sync.Once
}

// TakeTurn waits until no other operation changes the VM, and reads its record again.
// operation names the caller to those who wait for it. The turn lasts until end is
// called, and covers every VM value that is loaded through v.Home. Within it, this does nothing.
func (v *VM) TakeTurn(ctx context.Context, operation string, urgency Urgency) (end func(), err error) {
	if v.turn() != nil {
		return func() {}, nil
	}
	turn := &Turn{vmID: v.ID, vmName: v.Name, operation: operation, urgency: urgency, ended: make(chan struct{})}
	previous, err := turn.acquire(ctx, v.Path(turnFile))
	// On a full disk there may be no room for the lock, and deleting must still work.
	if errdefs.Is(err, api.CodeNoSpace) {
		return func() {}, v.Reload()
	}
	if err == nil {
		go turn.beat(v.Path(turnFile))
	}
	if v.Reload() != nil {
		turn.close()
		return nil, deletedBy(turn.vmName, previous)
	}
	if err != nil {
		return nil, err
	}
	v.home.turn = turn
	return turn.close, nil
}

func deletedBy(name, operation string) error {
	if operation == "" {
		return errdefs.New(api.CodeNotFound, "the VM %s has been deleted", name)
	}
	return errdefs.New(api.CodeNotFound, "the VM %s was deleted while this call waited for %s", name, operation).
		WithHint("This call changed nothing. See the trash with `mirage ls --deleted` (vm_list with deleted).")
}

// Home returns the VM's home, with the turn that the caller has.
func (v *VM) Home() Home { return v.home }

// EndTurn lets other operations in early, before a wait that may be long.
func (v *VM) EndTurn() {
	if turn := v.turn(); turn != nil {
		turn.close()
	}
}

// turn returns the caller's turn at this VM, or nil.
func (v *VM) turn() *Turn {
	if turn := v.home.activeTurn(); turn != nil && turn.vmID == v.ID {
		return turn
	}
	return nil
}

func (h Home) activeTurn() *Turn {
	if h.turn == nil {
		return nil
	}
	select {
	case <-h.turn.ended:
		return nil
	default:
		return h.turn
	}
}

func (t *Turn) close() {
	t.end.Do(func() {
		close(t.ended)
		if t.file != nil {
			_ = t.file.Close()
		}
	})
}

// acquire also returns the operation that it last waited for, if any.
func (t *Turn) acquire(ctx context.Context, path string) (previous string, err error) {
	began := time.Now()
	var watched holder
	var step *progress.Step
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		t.file, err = lockCurrent(path)
		if err == nil {
			t.sign()
			return watched.operation(), nil
		}
		if !errors.Is(err, hostfs.ErrLocked) {
			return watched.operation(), err
		}
		watched.look(path)
		if t.urgency == Forced && time.Since(began) > forcedWait {
			return watched.operation(), t.overtake(path)
		}
		if err := watched.overdue(t.vmName); err != nil {
			return watched.operation(), err
		}
		if step == nil && time.Since(began) > time.Second {
			step = progress.Begin(ctx, fmt.Sprintf("Waiting for %s on %s", watched.operation(), t.vmName), 0)
			defer step.End()
		}
		select {
		case <-ctx.Done():
			return watched.operation(), watched.interrupted(ctx, t.vmName)
		case <-time.After(pause):
		}
	}
}

// lockCurrent is TryLock for a file that overtake may be replacing.
func lockCurrent(path string) (*os.File, error) {
	file, err := hostfs.TryLock(path)
	if err != nil {
		return nil, err
	}
	if !isAt(file, path) {
		_ = file.Close()
		return nil, hostfs.ErrLocked
	}
	return file, nil
}

func isAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}

// sign says who has the turn. Without room for that, those who wait lack only a name.
func (t *Turn) sign() {
	note := turnNote{Operation: t.operation, PID: os.Getpid(), Began: time.Now()}
	note.writeTo(t.file)
}

func (t *Turn) beat(path string) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-t.ended:
			return
		case now := <-ticker.C:
			if isAt(t.file, path) {
				_ = os.Chtimes(path, now, now)
			}
		}
	}
}

// overtake puts a new lock in the place of the one that is held, whose holder may be
// frozen. That one finds out from its own file.
func (t *Turn) overtake(path string) (err error) {
	old, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer old.Close()
	note := readNote(old)
	note.OvertakenBy = t.operation
	note.writeTo(old)

	fresh := fmt.Sprintf("%s.%d-%d", path, os.Getpid(), time.Now().UnixNano())
	if t.file, err = hostfs.TryLock(fresh); err != nil {
		return err
	}
	t.overtook = true
	t.sign()
	if err := os.Rename(fresh, path); err != nil {
		return errors.Join(err, t.file.Close(), os.Remove(fresh))
	}
	return nil
}

// ErrOvertaken says that a forced operation has taken the caller's turn.
var ErrOvertaken = errors.New("cut short")

// CheckTurn returns an error that names the forced operation which has taken the caller's
// turn, if one has. Forced operations do not hinder each other.
func (v *VM) CheckTurn() error {
	turn := v.turn()
	if turn == nil || turn.urgency == Forced {
		return nil
	}
	by := readNote(turn.file).OvertakenBy
	if by == "" {
		return nil
	}
	return errdefs.New(api.CodeWrongState, "%s of %s was %w by %s", turn.operation, turn.vmName, ErrOvertaken, by).
		WithHint("See its state with `mirage info %s` (vm_info), and call again if you still mean it.", turn.vmName)
}

// Seize is Claim for ending or deleting a VM. A forced operation goes ahead without the claim
// if a front that it has overtaken keeps it, since that one can commit nothing any more.
func (v *VM) Seize(ctx context.Context) (release func(), err error) {
	claim, err := v.Claim(ctx)
	if err == nil {
		return func() { _ = claim.Close() }, nil
	}
	if turn := v.turn(); errors.Is(err, errHeldUp) && turn != nil && turn.overtook {
		return func() {}, nil
	}
	return nil, err
}

// errHeldUp says that another process has kept a lock for too long.
var errHeldUp = errors.New("held up by another Mirage process")

func heldUp(what string) error {
	return errdefs.New(api.CodeTimeout, "%s is %w", what, errHeldUp).
		WithHint("Let a stopped `mirage` carry on with `fg` or `kill -CONT`, or end it. Then call again.")
}

// bound limits a wait for a lock, if the caller has a turn. A supervisor has none, and
// waits for as long as it takes.
func (h Home) bound(ctx context.Context) (context.Context, func()) {
	turn := h.activeTurn()
	if turn == nil {
		return ctx, func() {}
	}
	wait := lockWait
	switch {
	case turn.timedOut.Load():
		wait = 0
	case turn.urgency == Forced:
		wait = forcedLockWait
	}
	bounded, cancel := context.WithTimeoutCause(ctx, wait, heldUp(turn.operation+" of "+turn.vmName))
	return bounded, func() {
		if turn.urgency == Forced && errors.Is(context.Cause(bounded), errHeldUp) {
			turn.timedOut.Store(true)
		}
		cancel()
	}
}

// withLock is the function of that name, with a bounded wait.
func (h Home) withLock(ctx context.Context, dir string, change func() error) error {
	bounded, done := h.bound(ctx)
	lock, err := hostfs.LockDir(bounded, dir)
	done()
	if err != nil {
		return err
	}
	defer lock.Close()
	return change()
}

// withRecordLock keeps out every other writer of the VM's record.
func (v *VM) withRecordLock(change func() error) error {
	locked := false
	err := v.home.withLock(context.Background(), v.Dir, func() error {
		locked = true
		return change()
	})
	if !locked && errors.Is(err, fs.ErrNotExist) {
		return deletedBy(v.Name, "")
	}
	return err
}
