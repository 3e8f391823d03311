package secret

import (
	"context"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

type seedRecord struct {
	Format int    `json:"format"`
	Seed   []byte `json:"seed"`
}

// Derive returns 32 secret bytes that depend only on the store's seed and on label.
func (s Store) Derive(ctx context.Context, label string) ([]byte, error) {
	seed, err := s.seed(ctx)
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, seed, nil, "derived "+label, seedSize)
}

// seed returns the store's random seed, and makes it at its first use.
func (s Store) seed(ctx context.Context) ([]byte, error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := hostfs.Lock(ctx, s.dir)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	path := filepath.Join(s.dir, "authority.seed")
	stored, err := hostfs.ReadJSON[seedRecord](path, format)
	if errors.Is(err, fs.ErrNotExist) {
		return createSeed(path)
	}
	if err != nil {
		return nil, err
	}
	if len(stored.Seed) != seedSize {
		return nil, errdefs.New(api.CodeCorrupt, "%s is damaged", path)
	}
	return stored.Seed, nil
}

func createSeed(path string) ([]byte, error) {
	seed := make([]byte, seedSize)
	_, _ = rand.Read(seed) // never fails
	if err := hostfs.WriteJSON(path, seedRecord{Format: format, Seed: seed}); err != nil {
		return nil, err
	}
	return seed, nil
}
