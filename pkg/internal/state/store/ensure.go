package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// Ensure returns the entry called name if its Digest is digest. Otherwise it has
// fill put one together, and of many callers at once only one does.
func (s BundleStore) Ensure(
	ctx context.Context, name, digest string, fill func(*Stage) (Frozen, error),
) (Frozen, error) {
	if frozen, err := s.Get(name); err == nil && frozen.Digest == digest {
		return frozen, nil
	}
	lock, err := s.lockName(ctx, s.noun, name)
	if err != nil {
		return Frozen{}, err
	}
	defer lock.Close()
	// Another caller may have made it while this one waited.
	if frozen, err := s.Get(name); err == nil && frozen.Digest == digest {
		return frozen, nil
	}

	stage, err := s.home.Stage()
	if err != nil {
		return Frozen{}, err
	}
	defer stage.Discard()
	frozen, err := fill(stage)
	if err != nil {
		return Frozen{}, err
	}
	frozen.Name = name
	frozen.Digest = digest
	return s.Put(ctx, stage, frozen, true)
}

// Revise gives an entry other files, unless isDone holds for it by then. Of many
// callers at once only one does the work. The entry keeps its id and all else that
// revise does not change, and revise fills the stage with its files.
func (s BundleStore) Revise(
	ctx context.Context, entry Frozen, isDone func(Frozen) bool, revise func(*Stage, *Frozen) error,
) (Frozen, error) {
	// The lock is not that of Ensure, since revise may need another entry to be made.
	lock, err := s.lockName(ctx, s.noun+"-revision", entry.Name)
	if err != nil {
		return Frozen{}, err
	}
	defer lock.Close()
	current := readFrozen(s.path(entry.Name))
	if current.ID != entry.ID {
		return Frozen{}, ReplacedError(entry.Name)
	}
	if isDone(current) {
		return current, nil
	}

	stage, err := s.home.Stage()
	if err != nil {
		return Frozen{}, err
	}
	defer stage.Discard()
	if err := revise(stage, &current); err != nil {
		return Frozen{}, err
	}
	return s.Replace(ctx, stage, current, entry)
}

// lockName keeps others from doing the same kind of work on the entry called name. Lock
// files cannot be removed safely, so all names share 256 of them. Whoever holds one
// must therefore not ask for another of the same kind.
func (s BundleStore) lockName(ctx context.Context, kind, name string) (*os.File, error) {
	slot := sha256.Sum256([]byte(strings.ToLower(name)))[0]
	path := s.home.path(locksDir, fmt.Sprintf("%s-%02x", kind, slot))
	lock, err := hostfs.TryLock(path)
	if !errors.Is(err, hostfs.ErrLocked) {
		return lock, err
	}
	// The user is told, since the pull of a macOS image can take an hour.
	step := progress.Begin(ctx, "Waiting for the "+s.noun+" that another call is preparing", 0)
	defer step.End()
	return hostfs.Lock(ctx, path)
}
