// Package cache keeps downloads, and what derives only from them, under
// MIRAGE_CACHE. Any number of processes, homes and users may share it, and it
// may be deleted at any time: a file appears whole or not at all, never changes,
// and is made again when it is missing.
package cache

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// Folder is a folder directly under the cache's root. It need not exist.
type Folder struct{ Root, Name string }

// Path returns the place of a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.Root, f.Name, name) }

// Has reports whether the folder holds a file of that name.
func (f Folder) Has(name string) bool {
	_, err := os.Stat(f.Path(name))
	return err == nil
}

// Fill calls fill unless ready reports that the folder has what the caller needs. Only
// one fill of a folder runs at a time, and callers that waited for it reuse its work.
// A folder that is ready costs no lock and no write.
func (f Folder) Fill(ctx context.Context, ready func() bool, fill func() error) error {
	if ready() {
		return nil
	}
	err := f.fillLocked(ctx, ready, fill)
	if errors.Is(err, fs.ErrNotExist) && !f.Has(".") {
		// The cache was deleted under us.
		err = f.fillLocked(ctx, ready, fill)
	}
	// A refusal that has its own code comes from a server. A bare one comes from the file system.
	_, hasOwnCode := errors.AsType[*api.Error](err)
	if errdefs.Is(err, api.CodeDenied) && !hasOwnCode {
		return errdefs.New(api.CodeDenied, "cannot add to the cache: %w", err).
			WithHint("Set MIRAGE_CACHE to a folder that you can write. To share one, " +
				"make it writable for a group (chmod -R g+rwX) that holds all its users.")
	}
	return err
}

func (f Folder) fillLocked(ctx context.Context, ready func() bool, fill func() error) error {
	if err := f.create(); err != nil {
		return err
	}
	lock, err := f.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if ready() {
		return nil
	}
	f.RemoveMatching(hostfs.PartialPrefix+"*", 0) // What a Put left behind when its process was killed.
	return fill()
}

// create gives a new folder the root's permissions, whatever the umask, so that
// whoever may write the root may write all of the cache.
func (f Folder) create() error {
	if err := os.MkdirAll(f.Root, 0o755); err != nil {
		return err
	}
	root, err := os.Stat(f.Root)
	if err != nil {
		return err
	}
	err = os.Mkdir(f.Path("."), root.Mode().Perm())
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return os.Chmod(f.Path("."), root.Mode()&(fs.ModePerm|fs.ModeSetgid))
}

// lock locks the folder itself, which unlike a lock file every user can open.
func (f Folder) lock(ctx context.Context) (*os.File, error) {
	// The dot keeps hostfs from making a file in the place of a deleted folder.
	path := f.Path(".") + "/."
	lock, err := hostfs.TryLock(path)
	if !errors.Is(err, hostfs.ErrLocked) {
		return lock, err
	}
	step := progress.Begin(ctx, "Waiting for another Mirage that is fetching the same files", 0)
	defer step.End()
	return hostfs.Lock(ctx, path)
}

// Put adds a read-only file that every user of the cache can read. Call it
// within Fill.
func (f Folder) Put(name string, write func(*os.File) error) error {
	return hostfs.Replace(f.Path(name), 0o444, write)
}

// PutBytes is Put for content that is at hand.
func (f Folder) PutBytes(name string, data []byte) error {
	return f.Put(name, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// RemoveMatching removes the entries that match the pattern and are at least that old. It
// ignores failures. Call it within Fill.
func (f Folder) RemoveMatching(pattern string, age time.Duration) {
	entries, _ := os.ReadDir(f.Path("."))
	for _, entry := range entries {
		if matches, _ := filepath.Match(pattern, entry.Name()); !matches {
			continue
		}
		info, err := entry.Info()
		if err == nil && (age == 0 || time.Since(info.ModTime()) >= age) {
			_ = os.RemoveAll(f.Path(entry.Name()))
		}
	}
}
