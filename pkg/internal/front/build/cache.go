package build

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// keyFormat changes whenever the same step would leave other files than before.
const keyFormat = 1

// key names an entry of the cache.
type key string

// keyOf returns a digest of plain data, which must hold no pointer. Unlike JSON, Go's own syntax
// keeps texts apart that are not UTF-8.
func keyOf[T any](value T) key {
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", value))
	return key(hex.EncodeToString(sum[:16]))
}

// keyAfter returns the key of a step that leads on from a state. instruction stands for what the
// step is told to do, and inputs for all else that it reads.
func (b *build) keyAfter(before state, instruction key, inputs ...string) key {
	return keyOf(struct {
		format        int
		owner, before string
		instruction   key
		inputs        []string
	}{keyFormat, b.Owner, before.id, instruction, inputs})
}

// lookUp returns the state that the cache has under the first of the keys that it knows.
func (b *build) lookUp(before state, keys ...key) (after state, found bool) {
	if b.NoCache {
		return state{}, false
	}
	for _, k := range keys {
		entry, found := b.cache.UseStep(string(k))
		// An entry that cannot be linked has just been evicted, or is damaged.
		if !found || store.LinkDisk(entry.Dir, b.work.Dir, entry.Files.Disk) != nil {
			continue
		}
		after := state{id: entry.Files.Disk, disk: entry.Files.Disk, origin: before.origin}
		if !b.isTooLarge(before, after) {
			return after, true
		}
	}
	return state{}, false
}

// isTooLarge reports whether a step was taken on a larger disk than this build would give it.
// The image's VMs could not shrink that.
func (b *build) isTooLarge(before, after state) bool {
	size, err := disk.Size(b.work.Path(after.disk))
	if err == nil && size <= int64(b.Machine.DiskMB)<<20 {
		return false
	}
	inherited, _ := disk.Size(b.work.Path(before.disk)) // scratch has none
	return err != nil || size > inherited
}

// remember puts a state in the cache, under each of the keys. An entry appears by one rename, once
// its files are on the host's storage, so no crash can leave a false one.
func (b *build) remember(ctx context.Context, s state, keys ...key) error {
	for _, k := range keys {
		entry := store.Frozen{Name: string(k), Owner: b.Owner}
		entry.Files = vm.Files{Disk: s.disk}
		if err := b.putEntry(ctx, entry); err != nil {
			return err
		}
	}
	return nil
}

// putEntry takes the entry's files from the work folder.
func (b *build) putEntry(ctx context.Context, entry store.Frozen) error {
	stage, err := b.Home.Stage()
	if err != nil {
		return err
	}
	defer stage.Discard()
	if err := store.Link(b.work.Dir, stage.Dir, entry.Bundle); err != nil {
		return err
	}
	b.cacheGrew = true
	_, err = b.cache.Steps().Put(ctx, stage, entry, true)
	return err
}
