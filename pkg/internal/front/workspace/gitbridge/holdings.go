package gitbridge

import (
	"context"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// holdings say which objects a Send has put on a guest's disk. Unlike the notes they stay on the
// host, so they can be trusted.
type holdings struct {
	// Tips are the objects that were sent with what they reach.
	Tips []gitobject.ID `json:"tips,omitempty"`
	// Staged are the blobs that were sent for the index alone.
	Staged []gitobject.ID `json:"staged,omitempty"`
}

// maxHoldings keeps a fingerprint small.
const maxHoldings = 10_000

// newHoldings returns nil if there is too much to list.
func newHoldings(tips []gitobject.ID, staged []gitrepo.IndexEntry) *holdings {
	held := &holdings{
		Tips:   firstDistinct(tips, maxHoldings+1),
		Staged: firstDistinct(blobsOf(staged), maxHoldings+1),
	}
	if len(held.Tips)+len(held.Staged) > maxHoldings {
		return nil
	}
	return held
}

func blobsOf(entries []gitrepo.IndexEntry) (ids []gitobject.ID) {
	for _, entry := range entries {
		if entry.Mode != gitobject.ModeSubmodule && entry.Flags&gitrepo.IntentToAdd == 0 {
			ids = append(ids, entry.ID)
		}
	}
	return ids
}

// HoldsWithdrawn reports whether the disk of an earlier Send may hold something that the host has
// taken back since: a file that is no longer staged, a commit that was amended or deleted, or a
// whole repository. Deleting it there would not wipe it, so such a disk must not be used again.
//
// previous is the fingerprint of that Send. The function needs no Place.Agent, and reads no
// object of a repository that has not changed. In doubt it answers true.
func HoldsWithdrawn(ctx context.Context, place Place, previous string) bool {
	earlier := parseFingerprint(previous)
	if earlier.Format != fingerprintFormat {
		return true
	}
	folders := setOf(place.repositoryFolders())
	return slices.ContainsFunc(earlier.Repositories, func(state repositoryFingerprint) bool {
		if state.Held != nil && len(state.Held.Tips)+len(state.Held.Staged) == 0 {
			return false
		}
		if !folders[state.Folder] {
			return true
		}
		repository, settings, err := openWithSettings(place, state.Folder)
		if err != nil {
			return true
		}
		return repository.digest(settings) != state.Digest && !repository.stillShares(ctx, state.Held)
	})
}

// stillShares reports whether a new guest would get all of the holdings too.
func (r *hostRepository) stillShares(ctx context.Context, held *holdings) bool {
	return held != nil && r.stillStages(held.Staged) && r.stillReaches(ctx, held.Tips)
}

func (r *hostRepository) stillStages(blobs []gitobject.ID) bool {
	if len(blobs) == 0 {
		return true
	}
	entries, err := r.IndexEntries()
	if err != nil {
		return false
	}
	missing := setOf(blobs)
	for _, entry := range entries {
		if missing[entry.ID] && !r.leavesOut(entry.Path) {
			delete(missing, entry.ID)
		}
	}
	return len(missing) == 0
}

func (r *hostRepository) stillReaches(ctx context.Context, earlier []gitobject.ID) bool {
	tips, err := r.sharedTips()
	if err != nil {
		return false
	}
	isTip := setOf(tips)
	moved := slices.DeleteFunc(slices.Clone(earlier), func(id gitobject.ID) bool { return isTip[id] })
	if len(moved) == 0 {
		return true
	}
	store, err := r.openStore()
	if err != nil {
		return false
	}
	defer store.Close()
	present := r.historyOf(store, tips...)
	for _, id := range moved {
		commit, err := store.Commit(id)
		if err != nil || !present.reaches(ctx, id, commit.Time) {
			return false
		}
	}
	return true
}
