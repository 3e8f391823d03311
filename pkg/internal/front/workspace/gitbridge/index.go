package gitbridge

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// maxTreeEntries bounds a tree that stands for endless files by repeating its folders.
const maxTreeEntries = 5_000_000

var errTooDeep = fmt.Errorf("folders are nested more than %d deep", pathfilter.MaxDepth)

// guestIndex is the index as the guest gets it: neither split nor sparse.
type guestIndex struct {
	entries []gitrepo.IndexEntry
	// leftOut are the paths of HEAD that the guest does not get.
	leftOut []string
	// staged are the entries whose content HEAD does not have at their path.
	staged []gitrepo.IndexEntry
}

// buildIndex returns the host's index, but with what is left out as HEAD has it. So a commit in
// the guest neither deletes those files nor takes along what the host has staged for them.
func buildIndex(r *hostRepository, store *gitstore.Store, head gitobject.ID) (guestIndex, error) {
	entries, err := readWholeIndex(r, store)
	if err != nil {
		return guestIndex{}, err
	}
	filter := pathFilter{repository: r}
	entries = slices.DeleteFunc(entries, func(entry gitrepo.IndexEntry) bool { return filter.leavesOut(entry.Path) })

	var index guestIndex
	var absent []gitrepo.IndexEntry
	unmatched := entries
	err = listCommit(store, head, func(committed gitrepo.IndexEntry) {
		if filter.leavesOut(committed.Path) {
			absent = append(absent, committed)
			index.leftOut = append(index.leftOut, committed.Path)
		}
		for ; len(unmatched) > 0 && unmatched[0].Path <= committed.Path; unmatched = unmatched[1:] {
			if unmatched[0].Path != committed.Path || unmatched[0].ID != committed.ID {
				index.staged = append(index.staged, unmatched[0])
			}
		}
	})
	index.staged = append(index.staged, unmatched...)
	index.entries = withAbsent(entries, absent)
	return index, err
}

// readWholeIndex returns the host's index, with files in the place of a sparse index's folders.
func readWholeIndex(r *hostRepository, store *gitstore.Store) ([]gitrepo.IndexEntry, error) {
	written := gitrepo.StatOf(r.IndexPath()).Modified
	entries, err := r.IndexEntries()
	if err != nil {
		return nil, err
	}
	var absent []gitrepo.IndexEntry
	add := func(entry gitrepo.IndexEntry) { absent = append(absent, entry) }
	isFolder := func(entry gitrepo.IndexEntry) bool { return entry.Mode == gitobject.ModeTree }
	for i, entry := range entries {
		// A file that changed in the moment when Git looked at it would seem unchanged.
		if !entry.Stat.Modified.Before(written) {
			entries[i].Stat = gitrepo.Stat{}
		}
		if !isFolder(entry) {
			continue
		}
		if err := listTree(store, entry.ID, strings.TrimSuffix(entry.Path, "/"), add); err != nil {
			return nil, err
		}
	}
	return withAbsent(slices.DeleteFunc(entries, isFolder), absent), nil
}

// withAbsent adds entries for files that the work tree does not have.
func withAbsent(entries, absent []gitrepo.IndexEntry) []gitrepo.IndexEntry {
	for _, entry := range absent {
		entry.Flags = gitrepo.SkipWorktree
		entries = append(entries, entry)
	}
	if len(absent) > 0 {
		gitrepo.SortIndex(entries)
	}
	return entries
}

// dropStaleStats leaves a Stat only to the files that still have it, and only their time and
// size. The agent takes a copy that has the same for unchanged.
func (index guestIndex) dropStaleStats(workTree string) {
	for i, entry := range index.entries {
		if entry.Stat == (gitrepo.Stat{}) {
			continue
		}
		index.entries[i].Stat = gitrepo.Stat{}
		now := gitrepo.StatOf(workTree + "/" + entry.Path)
		if now.Modified == entry.Stat.Modified && now.Changed == entry.Stat.Changed && now.Size == entry.Stat.Size {
			index.entries[i].Stat = gitrepo.Stat{Modified: now.Modified, Size: now.Size}
		}
	}
}

// submoduleFolders returns those that exist on the host. Git takes a missing one for deleted.
func (index guestIndex) submoduleFolders(r *hostRepository) (folders []string) {
	for _, entry := range index.entries {
		if entry.Mode != gitobject.ModeSubmodule || !filepath.IsLocal(entry.Path) || r.leavesOut(entry.Path) {
			continue
		}
		if gitrepo.StatOf(filepath.Join(r.WorkTree, entry.Path)) != (gitrepo.Stat{}) {
			folders = append(folders, entry.Path)
		}
	}
	return folders
}

// digestOfCommit returns the digest of the guest's index when it has a commit and nothing staged.
func digestOfCommit(r *hostRepository, store *gitstore.Store, commit gitobject.ID) (string, error) {
	var entries []gitrepo.IndexEntry
	filter := pathFilter{repository: r}
	err := listCommit(store, commit, func(entry gitrepo.IndexEntry) {
		if filter.leavesOut(entry.Path) {
			entry.Flags = gitrepo.SkipWorktree
		}
		entries = append(entries, entry)
	})
	return gitrepo.IndexDigest(entries), err
}

// pathFilter is hostRepository.leavesOut for sorted paths, which mostly share their folder.
type pathFilter struct {
	repository *hostRepository
	folder     string
	isOut      bool
}

func (f *pathFilter) leavesOut(path string) bool {
	folder := path[:max(strings.LastIndexByte(path, '/'), 0)]
	if folder != f.folder {
		f.folder = folder
		f.isOut = folder != "" && f.repository.leavesOut(folder)
	}
	return f.isOut || f.repository.leavesOutEntry(path)
}

// listCommit is listTree for a whole commit, which may be zero.
func listCommit(store *gitstore.Store, id gitobject.ID, visit func(gitrepo.IndexEntry)) error {
	if id.IsZero() {
		return nil
	}
	commit, err := store.Commit(id)
	if err != nil {
		return err
	}
	return listTree(store, commit.Tree, "", visit)
}

// listTree visits all but the folders below a tree, in the order of the index.
func listTree(store *gitstore.Store, id gitobject.ID, folder string, visit func(gitrepo.IndexEntry)) error {
	count := 0
	var list func(id gitobject.ID, folder string, depth int) error
	list = func(id gitobject.ID, folder string, depth int) error {
		entries, err := store.Tree(id)
		count += len(entries)
		switch {
		case err != nil:
			return err
		case depth > pathfilter.MaxDepth:
			return errTooDeep
		case count > maxTreeEntries:
			return fmt.Errorf("a commit has more than %d files", maxTreeEntries)
		}
		for _, entry := range entries {
			path := join(folder, entry.Name)
			if entry.Mode != gitobject.ModeTree {
				visit(gitrepo.IndexEntry{Path: path, Mode: entry.Mode, ID: entry.ID})
			} else if err := list(entry.ID, path, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	return list(id, folder, 0)
}
