package hostfs

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// ErrLocked says that another holder has the lock.
var ErrLocked = errors.New("locked by another process")

// LockDir is Lock for a folder. It never creates anything, so it fails when the
// folder is gone.
func LockDir(ctx context.Context, dir string) (*os.File, error) {
	// Lock would create dir as a file if it were missing, but cannot create dir/.
	return Lock(ctx, dir+"/.")
}

// Lock waits for the exclusive lock on path, a file that it creates or a
// folder that exists. Closing the result, or dying, releases it. A child that
// inherits the descriptor holds the lock too.
func Lock(ctx context.Context, path string) (*os.File, error) {
	// flock cannot be interrupted, so wait by trying.
	for pause := 200 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		lock, err := TryLock(path)
		if !errors.Is(err, ErrLocked) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// TryLock is Lock that returns ErrLocked rather than wait.
func TryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if errors.Is(err, unix.EISDIR) {
		file, err = os.Open(path)
	}
	if err != nil {
		return nil, err
	}
	if err := flock(file, unix.LOCK_EX); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Held reports whether a living process holds the lock on path.
func Held(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(flock(file, unix.LOCK_SH), ErrLocked)
}

func flock(file *os.File, how int) error {
	err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, unix.EWOULDBLOCK):
		return ErrLocked
	default:
		return errdefs.New(api.CodeUnsupported,
			"the file system of %s has no locks: %w", file.Name(), err).
			WithHint("Set MIRAGE_HOME to a folder on a local disk.")
	}
}
