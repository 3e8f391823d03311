//go:build linux

package store_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func newBuildCache(t *testing.T) (store.Home, store.BuildCache) {
	home := newHome(t)
	rig.Must(t, home.BuildCache().MakeFolders(""))
	return home, home.BuildCache()
}

func writeMiB(t *testing.T, path string, mib int) string {
	rig.Must(t, os.WriteFile(path, bytes.Repeat([]byte{1}, mib<<20), 0o600))
	return path
}

func TestTheBuildCacheDropsWhatWasUsedLongestAgo(t *testing.T) {
	home, cache := newBuildCache(t)
	put := func(name string, age time.Duration) store.Frozen {
		stage, err := home.Stage()
		rig.Must(t, err)
		defer stage.Discard()
		writeMiB(t, stage.Path("disk.raw"), 1)
		step, err := cache.Steps().Put(t.Context(), stage, store.Frozen{Name: name}, true)
		rig.Must(t, err)
		rig.Must(t, os.Chtimes(step.Dir, time.Time{}, time.Now().Add(-age)))
		return step
	}
	put("used-again", 4*time.Hour)
	put("old", 3*time.Hour)
	inImage := put("in-image", 2*time.Hour)
	put("new", time.Hour)
	rig.Must(t, os.Link(filepath.Join(inImage.Dir, "disk.raw"), filepath.Join(home.Images().Dir(), "disk.raw")))
	cache.UseStep("used-again")

	rig.Must(t, cache.Trim(t.Context(), 5<<19))
	for name, stays := range map[string]bool{"used-again": true, "new": true, "in-image": true, "old": false} {
		rig.Equal(t, name+" stays", cache.Steps().Has(name), stays)
	}
}

func TestOnlyOneBuildHasACacheMount(t *testing.T) {
	home, cache := newBuildCache(t)
	rig.Must(t, cache.PutMount("npm", writeMiB(t, home.Path("first"), 2)))
	rig.Equal(t, "one build gets it", cache.TakeMount("npm", home.Path("a")), true)
	rig.Equal(t, "a second does", cache.TakeMount("npm", home.Path("b")), false)

	rig.Must(t, cache.PutMount("npm", home.Path("a")))
	rig.Must(t, cache.PutMount("npm", writeMiB(t, home.Path("b"), 1)))
	cache.TakeMount("npm", home.Path("c"))
	rig.Equal(t, "the size of the one that stays", len(read(t, home.Path("c"))), 2<<20)
}

func TestTheBuildCacheDropsOnlyAbandonedDownloads(t *testing.T) {
	_, cache := newBuildCache(t)
	abandoned := writeMiB(t, filepath.Join(cache.DownloadsDir(""), hostfs.PartialPrefix+"1"), 1)
	rig.Must(t, os.Chtimes(abandoned, time.Time{}, time.Now().Add(-time.Hour)))
	download := filepath.Join(cache.DownloadsDir(""), "download")
	rig.Must(t, hostfs.Replace(download, 0o600, func(*os.File) error { return cache.Trim(t.Context(), 0) }))
	rig.Equal(t, "files that are left", len(rig.Glob(t, filepath.Join(cache.DownloadsDir(""), "*"))), 1)
}
