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
}

// buildIndex returns the host's index, but with what is left out as HEAD has it. So a commit in
// the guest neither deletes those files nor takes along what the host has staged for them.
func buildIndex(r *hostRepository, store *gitstore.Store, head gitobject.ID) (guestIndex, error) {
	written := gitrepo.StatOf(r.IndexPath()).Modified
	entries, err := r.IndexEntries()
	if err != nil {
		return guestIndex{}, err
	}
	var additions []gitrepo.IndexEntry
	add := func(entry gitrepo.IndexEntry) {
		entry.Flags = gitrepo.SkipWorktree
		additions = append(additions, entry)
	}
	filter := pathFilter{repository: r}
	for _, folder := range entries {
		if folder.Mode != gitobject.ModeTree {
			continue
		}
		err := listTree(store, folder.ID, strings.TrimSuffix(folder.Path, "/"), func(entry gitrepo.IndexEntry) {
			if !filter.leavesOut(entry.Path) {
				add(entry)
			}
		})
		if err != nil {
			return guestIndex{}, err
		}
	}
	entries = slices.DeleteFunc(entries, func(entry gitrepo.IndexEntry) bool {
		return entry.Mode == gitobject.ModeTree || filter.leavesOut(entry.Path)
	})

	var leftOut []string
	if r.place.LeftOut != nil {
		err = listCommit(store, head, func(entry gitrepo.IndexEntry) {
			if filter.leavesOut(entry.Path) {
				add(entry)
				leftOut = append(leftOut, entry.Path)
			}
		})
	}
	for i, entry := range entries {
		// A file that changed in the moment when Git looked at it would seem unchanged.
		if !entry.Stat.Modified.Before(written) {
			entries[i].Stat = gitrepo.Stat{}
		}
	}
	if len(additions) > 0 {
		entries = append(entries, additions...)
		gitrepo.SortIndex(entries)
	}
	return guestIndex{entries: entries, leftOut: leftOut}, err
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
