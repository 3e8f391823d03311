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
func (s BundleStore) Ensure(ctx context.Context, name, digest string, fill func(*Stage) (Frozen, error)) (Frozen, error) {
	if frozen, err := s.Get(name); err == nil && frozen.Digest == digest {
		return frozen, nil
	}
	lock, err := s.lockName(ctx, s.noun, name)
	if err != nil {
		return Frozen{}, err
	}
	defer lock.Close()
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
	frozen.Name, frozen.Digest = name, digest
	return s.Put(ctx, stage, frozen, true)
}

// lockName keeps others from doing the same kind of work on the entry called name. Lock
// files cannot be removed safely, so names share a few. Whoever holds one must therefore
// not ask for another of the same kind.
func (s BundleStore) lockName(ctx context.Context, kind, name string) (*os.File, error) {
	slot := sha256.Sum256([]byte(strings.ToLower(name)))[0]
	path := s.home.path("locks", fmt.Sprintf("%s-%02x", kind, slot))
	lock, err := hostfs.TryLock(path)
	if !errors.Is(err, hostfs.ErrLocked) {
		return lock, err
	}
	// The pull of a macOS image can take an hour.
	defer progress.Begin(ctx, "Waiting for the "+s.noun+" that another call is preparing", 0).End()
	return hostfs.Lock(ctx, path)
}
