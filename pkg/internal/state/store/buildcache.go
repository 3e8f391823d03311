package store

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// BuildCache is what builds keep for later builds. Each item may be deleted at any moment, since a
// build links or moves what it uses into a stage of its own. An item's time is that of its last use.
type BuildCache struct{ home Home }

// BuildCache returns the home's.
func (h Home) BuildCache() BuildCache { return BuildCache{home: h} }

// Dir returns the folder that has it all.
func (c BuildCache) Dir() string { return c.home.path(buildCacheDir) }

func (c BuildCache) path(kind, name string) string { return filepath.Join(c.Dir(), kind, name) }

// MakeFolders prepares it for a build of that owner.
func (c BuildCache) MakeFolders(owner string) error {
	for _, kind := range []string{buildStepsDir, buildMarksDir, buildMountsDir, buildDigestsDir} {
		if err := os.MkdirAll(c.path(kind, ""), 0o700); err != nil {
			return err
		}
	}
	return os.MkdirAll(c.DownloadsDir(owner), 0o700)
}

// Steps returns the disks that steps have left, each under a digest of the step's inputs.
func (c BuildCache) Steps() BundleStore {
	return BundleStore{home: c.home, dir: c.path(buildStepsDir, ""), noun: "build step"}
}

// UseStep returns one of the Steps, if it is there and can be read.
func (c BuildCache) UseStep(key string) (step Frozen, found bool) {
	if !c.Steps().Has(key) {
		return Frozen{}, false
	}
	step = readFrozen(c.path(buildStepsDir, key))
	_ = touch(step.Dir) // at worst it is evicted early
	return step, step.Err == nil
}

// Mark notes a step that leaves no disk, and reports whether it was noted before.
func (c BuildCache) Mark(key string) (wasMarked bool, err error) {
	path := c.path(buildMarksDir, key)
	if touch(path) == nil {
		return true, nil
	}
	return false, os.WriteFile(path, nil, 0o600)
}

// TakeMount moves the disk of a cache mount to path, and reports whether there was one. No two
// builds can then write it, and a build that is killed leaves no half-written one behind.
func (c BuildCache) TakeMount(key, path string) (found bool) {
	return os.Rename(c.path(buildMountsDir, key), path) == nil
}

// PutMount moves the disk at path into the cache. If another build has put one there meanwhile, the
// fuller of the two stays.
func (c BuildCache) PutMount(key, path string) error {
	kept := c.path(buildMountsDir, key)
	if new(hostfs.Meter).Add(kept) > new(hostfs.Meter).Add(path) {
		return nil
	}
	if err := hostfs.Sync(path); err != nil {
		return err
	}
	if err := touch(path); err != nil {
		return err
	}
	return os.Rename(path, kept)
}

// DigestsFile returns where the digests of the files in a host folder are remembered.
func (c BuildCache) DigestsFile(folder string) string {
	return c.path(buildDigestsDir, DigestName(folder))
}

// DownloadsDir returns the folder of the files that an owner's builds have downloaded.
func (c BuildCache) DownloadsDir(owner string) string {
	return c.path(buildDownloadsDirs+DigestName(owner), "")
}

// BuildCacheKind is the Garbage.Kind of the Items.
const BuildCacheKind = "build cache"

// isBeingWritten tells a download that is under way from one whose build was killed.
func isBeingWritten(file fs.FileInfo) bool {
	const longestPause = 5 * time.Minute // more than a download waits for its server
	return strings.HasPrefix(file.Name(), hostfs.PartialPrefix) && time.Since(file.ModTime()) < longestPause
}

// Items lists all that may be deleted from it, most recently used first.
func (c BuildCache) Items() []Garbage {
	var items []Garbage
	lastUsed := map[string]time.Time{}
	for _, kind := range entries(c.Dir()) {
		files, _ := os.ReadDir(c.path(kind, "")) // with the hidden ones, which are half written
		for _, file := range files {
			name := file.Name()
			item := Garbage{Kind: BuildCacheKind, Path: c.path(kind, name), IsCache: true}
			if kind == buildStepsDir {
				item.clear = func(ctx context.Context) error { return c.RemoveStep(ctx, name) }
			}
			if info, err := file.Info(); err == nil && !isBeingWritten(info) {
				lastUsed[item.Path] = info.ModTime()
				items = append(items, item)
			}
		}
	}
	slices.SortFunc(items, func(a, b Garbage) int { return lastUsed[b.Path].Compare(lastUsed[a.Path]) })
	return items
}

// RemoveStep deletes one of the Steps, if it is there.
func (c BuildCache) RemoveStep(ctx context.Context, key string) error {
	if !c.Steps().Has(key) {
		return nil
	}
	err := c.Steps().Remove(ctx, key)
	if errdefs.Is(err, api.CodeNotFound) {
		return nil
	}
	return err
}

// Trim deletes the least recently used items until the rest fit limit. What they share with images
// and VMs does not count, since deleting it would free nothing.
func (c BuildCache) Trim(ctx context.Context, limit int64) error {
	// An empty file takes an inode and a place in its folder.
	const leastBytes = 4096
	var meter hostfs.Meter
	meter.Add(c.home.Images().Dir())
	meter.Add(c.home.KeptVMsDir())
	var total int64
	for _, item := range c.Items() {
		total += max(meter.Add(item.Path), leastBytes)
		if total <= limit {
			continue
		}
		if err := item.Clear(ctx); err != nil {
			return err
		}
	}
	return nil
}

func touch(path string) error { return os.Chtimes(path, time.Time{}, time.Now()) }
