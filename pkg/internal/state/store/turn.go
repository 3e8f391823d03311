package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

const (
	// heartbeatInterval is how often the holder of a turn shows that its process runs.
	heartbeatInterval = time.Second
	// heartbeatTimeout is how long it may fail to, before those who wait give up.
	heartbeatTimeout = 10 * time.Second
	// turnTimeout bounds the wait for one operation that does run.
	turnTimeout = 5 * time.Minute
	// forcedTurnTimeout is how long a forced operation waits before it takes the turn.
	forcedTurnTimeout = time.Second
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
	vmID      string
	vmName    string
	operation string
	urgency   Urgency
	// file is the locked turnFile.
	file *os.File
	// overtook says that the turn was taken from another operation.
	overtook bool
	// timedOut says that a forced operation has waited for a lock in vain. It waits for no other.
	timedOut atomic.Bool

	ended   chan struct{}
	endOnce sync.Once
}

// TakeTurn waits until no other operation changes the VM, and reads its record again.
// operation names the caller to those who wait for it. The turn lasts until end is
// called, and covers every VM value that is loaded through v.Home. A caller that has the
// turn already gets an end that does nothing.
func (v *VM) TakeTurn(ctx context.Context, operation string, urgency Urgency) (end func(), err error) {
	if v.turn() != nil {
		return func() {}, nil
	}
	turn := &Turn{
		vmID:      v.ID,
		vmName:    v.Name,
		operation: operation,
		urgency:   urgency,
		ended:     make(chan struct{}),
	}
	var previous turnHolder
	acquireErr := turn.acquire(ctx, v.Path(turnFile), &previous)
	// On a full disk there may be no room for the lock, and deleting must still work.
	if errdefs.Is(acquireErr, api.CodeNoSpace) {
		return func() {}, v.Reload()
	}
	// If the VM has been deleted, that says more than the lock's error.
	if err := v.Reload(); err != nil {
		turn.end()
		return nil, deletedError(turn.vmName, previous.operation())
	}
	if acquireErr != nil {
		return nil, acquireErr
	}
	go turn.sendHeartbeats(v.Path(turnFile))
	v.home.turn = turn
	return turn.end, nil
}

// deletedError is for a VM that is gone. waitedFor is the operation that the call waited for, or "".
func deletedError(name, waitedFor string) error {
	if waitedFor == "" {
		return errdefs.New(api.CodeNotFound, "the VM %s has been deleted", name)
	}
	return errdefs.New(api.CodeNotFound, "the VM %s was deleted while this call waited for %s", name, waitedFor).
		WithHint("This call changed nothing. See the trash with `mirage ls --deleted` (vm_list with deleted).")
}

// Home returns the VM's home, with the turn that the caller has.
func (v *VM) Home() Home { return v.home }

// EndTurn lets other operations in early, before a wait that may be long.
func (v *VM) EndTurn() {
	if turn := v.turn(); turn != nil {
		turn.end()
	}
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

// turn returns the caller's turn at this VM, or nil.
func (v *VM) turn() *Turn {
	if turn := v.home.activeTurn(); turn != nil && turn.vmID == v.ID {
		return turn
	}
	return nil
}

// activeTurn returns the caller's turn at any VM, or nil.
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

func (t *Turn) end() {
	t.endOnce.Do(func() {
		close(t.ended)
		if t.file != nil {
			_ = t.file.Close()
		}
	})
}

// acquire takes the lock at path. While it waits, it notes in holder who has that.
func (t *Turn) acquire(ctx context.Context, path string, holder *turnHolder) error {
	const (
		longestPause = 20 * time.Millisecond
		// silentWait is how long the user is not told of the wait.
		silentWait = time.Second
	)
	began := time.Now()
	var step *progress.Step
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		file, err := lockCurrent(path)
		if err == nil {
			t.file = file
			t.writeNote()
			return nil
		}
		if !errors.Is(err, hostfs.ErrLocked) {
			return err
		}
		holder.observe(path)
		if t.urgency == Forced && time.Since(began) > forcedTurnTimeout {
			return t.overtake(path)
		}
		if err := holder.checkWorthWaiting(t.vmName); err != nil {
			return err
		}
		if step == nil && time.Since(began) > silentWait {
			step = progress.Begin(ctx, fmt.Sprintf("Waiting for %s on %s", holder.operation(), t.vmName), 0)
			defer step.End()
		}
		if err := sleep.For(ctx, pause); err != nil {
			return holder.interruptedError(err, t.vmName)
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

// isAt reports whether path still leads to an open file.
func isAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}

// writeNote says who has the turn. Without room for that, those who wait lack only a name.
func (t *Turn) writeNote() {
	note := turnNote{Operation: t.operation, PID: os.Getpid(), Began: time.Now()}
	note.writeTo(t.file)
}

// sendHeartbeats touches the lock's file until the turn ends, unless it was overtaken.
func (t *Turn) sendHeartbeats(path string) {
	ticker := time.NewTicker(heartbeatInterval)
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
// frozen. That one finds out from the note in its own file.
func (t *Turn) overtake(path string) error {
	old, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer old.Close()
	note := readNote(old)
	note.OvertakenBy = t.operation
	note.writeTo(old)

	fresh := fmt.Sprintf("%s.%d-%d", path, os.Getpid(), time.Now().UnixNano())
	t.file, err = hostfs.TryLock(fresh)
	if err != nil {
		return err
	}
	t.overtook = true
	t.writeNote()
	if err := os.Rename(fresh, path); err != nil {
		return errors.Join(err, t.file.Close(), os.Remove(fresh))
	}
	return nil
}
