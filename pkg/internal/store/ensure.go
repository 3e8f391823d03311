package store

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// Ensure returns the entry called name if its Digest is digest. Otherwise it has
// fill put one together, and of many callers at once only one does.
func (s Shelf) Ensure(ctx context.Context, name, digest string, fill func(*Stage) (Frozen, error)) (Frozen, error) {
	if frozen, err := s.Get(name); err == nil && frozen.Digest == digest {
		return frozen, nil
	}
	lock, err := s.lockName(ctx, name)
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

// lockName keeps others from making or revising the entry called name.
func (s Shelf) lockName(ctx context.Context, name string) (*os.File, error) {
	// Lock files cannot be removed safely, so a shelf's names share a few.
	slot := sha256.Sum256([]byte(strings.ToLower(name)))[0]
	return hostfs.Lock(ctx, s.home.Path("locks", fmt.Sprintf("%s-%02x", s.noun, slot)))
}
