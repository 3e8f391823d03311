// Package slots keeps track of the macOS guests that one user runs, across all
// of their Mirage homes. The framework enforces its limit of two by itself, but
// does not say who holds them.
package slots

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// ErrTaken says that a guest with the same Key is running.
var ErrTaken = errors.New("a guest of the same identity is running")

// Key is what two running guests must not have in common. Every copy of a disk has the same
// machine identifier, and only the forks of one memory have the same MAC address too.
type Key struct {
	Machine []byte
	MAC     string
	// Bridge is the host interface of a bridged guest. Such a guest cannot be forked, and
	// this sets it apart from the forks that were made before it was bridged.
	Bridge string
}

func (k Key) fileName() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %s %s", k.Machine, k.MAC, k.Bridge))
	return hex.EncodeToString(sum[:12])
}

// Table is a folder with one locked file for each running guest, named after
// its Key. A guest whose process dies is no longer listed.
type Table string

// OfUser returns the current user's table.
func OfUser() (Table, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	return Table(filepath.Join(cache, "mirage", "macos-guests")), nil
}

// Claim lists a guest until release is called.
func (t Table) Claim(name string, key Key) (release func(), err error) {
	unlock, err := t.lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	t.sweep()
	file, err := hostfs.TryLock(filepath.Join(string(t), key.fileName()))
	if errors.Is(err, hostfs.ErrLocked) {
		return nil, ErrTaken
	}
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(file.Name(), []byte(name), 0o600); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}

// Holders names the running guests in order. It only serves to word an error,
// so what cannot be read is left out.
func (t Table) Holders() []string {
	unlock, err := t.lock()
	if err != nil {
		return nil
	}
	defer unlock()
	var names []string
	for _, path := range t.sweep() {
		if name, err := os.ReadFile(path); err == nil {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names
}

// lock excludes other users of the table. Testing whether a file is held locks it for an
// instant, which another process could mistake for a running guest.
func (t Table) lock() (unlock func(), err error) {
	if err := os.MkdirAll(string(t), 0o700); err != nil {
		return nil, err
	}
	folder, err := hostfs.Lock(context.Background(), string(t))
	if err != nil {
		return nil, err
	}
	return func() { _ = folder.Close() }, nil
}

// sweep deletes the files of guests that have ended, and returns the others.
func (t Table) sweep() (held []string) {
	entries, _ := os.ReadDir(string(t))
	for _, entry := range entries {
		path := filepath.Join(string(t), entry.Name())
		if hostfs.Held(path) {
			held = append(held, path)
		} else {
			_ = os.Remove(path)
		}
	}
	return held
}
