package protect

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
)

// Lock keeps others from changing the names in a host folder between a check and
// its change. Without it, two guests that share a folder could each make one
// harmless half of a repository with a hook.
//
// It is exclusive on the folder and shared on each folder around it, so it waits
// only for those whose folders overlap. It is not safe for concurrent use.
type Lock struct {
	// files begins with the folder's own.
	files []*os.File
}

// lockFiles is how many lock files there are. Folders share them by a hash of their path,
// since a lock file can never be removed safely.
const lockFiles = 1024

// OpenLock returns the lock of the folder top, not yet taken. Its files are in dir.
func OpenLock(dir, top string) (*Lock, error) {
	lock := &Lock{}
	opened := map[uint32]bool{}
	for _, folder := range withParents(pathfold.Fold(top)) {
		slot := crc32.ChecksumIEEE([]byte(folder)) % lockFiles
		if opened[slot] {
			continue
		}
		opened[slot] = true
		path := filepath.Join(dir, fmt.Sprintf("host-folder-%03x", slot))
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			lock.Close()
			return nil, err
		}
		lock.files = append(lock.files, file)
	}
	return lock, nil
}

// TakeLock is OpenLock and Acquire, for a caller that holds the lock until it closes it.
func TakeLock(ctx context.Context, dir, top string) (*Lock, error) {
	lock, err := OpenLock(dir, top)
	if err != nil {
		return nil, err
	}
	if err := lock.Acquire(ctx); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// Acquire waits for the lock.
func (l *Lock) Acquire(ctx context.Context) error {
	// flock cannot be interrupted, so wait by trying.
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 2*time.Millisecond) {
		err := l.try()
		if !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// try takes all the files or none, so that two waiters cannot block each other.
func (l *Lock) try() error {
	how := unix.LOCK_EX
	for _, file := range l.files {
		if err := unix.Flock(int(file.Fd()), how|unix.LOCK_NB); err != nil {
			l.Release()
			return err
		}
		how = unix.LOCK_SH
	}
	return nil
}

// Release lets go of the lock.
func (l *Lock) Release() {
	for _, file := range l.files {
		_ = unix.Flock(int(file.Fd()), unix.LOCK_UN) // it cannot fail on an open file
	}
}

// Close releases the lock for good.
func (l *Lock) Close() {
	for _, file := range l.files {
		_ = file.Close()
	}
}
