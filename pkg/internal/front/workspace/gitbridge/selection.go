package gitbridge

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/gitstore"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

// historyLimits says where a history is cut. What is checked out is sent whatever its size.
// Tests lower them.
var historyLimits = struct {
	commits, objects int
	bytes            int64
}{commits: 50_000, objects: 500_000, bytes: 512 << 20}

// rulesFiles are read by Git from the index when the work tree lacks them, so that
// `git status` would fail without their content.
var rulesFiles = []string{".gitignore", ".gitattributes", ".gitmodules"}

// selection finds the objects that the guest needs and lacks.
type selection struct {
	repository *hostRepository
	store      *gitstore.Store
	// mayLack says that the host's repository is a partial clone.
	mayLack bool
	earlier objectsNote
	// had is the history that the guest has already.
	had *history

	// chosen is what will be sent, and bytes its size.
	chosen *gitstore.Set
	bytes  int64
	// done has the blobs, and the trees with all below them, that the guest has or will get.
	done *gitstore.Set
	// partlyDone has the trees of which something was left out. At another path it may not be.
	partlyDone map[treeAt]bool

	// shallow are the chosen commits whose parents the guest will not have.
	shallow []gitobject.ID
	// since is objectsNote.Since.
	since int64
	// heldBack says that the guest will lack something that a chosen tree names.
	heldBack bool
	// absent are the files and folders that were left out.
	absent map[string]bool
}

type treeAt struct {
	id   gitobject.ID
	path string
}

func newSelection(r *hostRepository, store *gitstore.Store, mayLack bool, earlier objectsNote) *selection {
	return &selection{
		repository: r,
		store:      store,
		mayLack:    mayLack,
		earlier:    earlier,
		had:        newHistory(store, earlier.Shallow),
		chosen:     store.NewSet(),
		done:       store.NewSet(),
		partlyDone: map[treeAt]bool{},
		since:      earlier.Since,
		absent:     map[string]bool{},
	}
}

// addHistory chooses what the refs reach, within the limits. The current commits are taken
// in any case. It returns the refs that the guest can then have.
func (s *selection) addHistory(
	ctx context.Context, current []gitobject.ID, refs []gitrepo.Ref,
) ([]gitrepo.Ref, error) {
	noted := setOf(s.earlier.Tips)
	wanted := s.repository.historyOf(s.store)
	for _, id := range current {
		if err := wanted.push(id); err != nil {
			return nil, err
		}
	}
	targets := map[gitobject.ID]peeled{}
	for _, ref := range refs {
		if ref.Target != "" || noted[ref.ID] {
			continue
		}
		// As in Git, a broken ref is passed over.
		if target, err := peel(s.store, ref.ID); err == nil {
			targets[ref.ID] = target
			wanted.pushTips(target.id)
		}
	}
	s.had.pushTips(s.earlier.Tips...)
	if err := s.addCommits(ctx, current, wanted); err != nil {
		return nil, err
	}

	var kept []gitrepo.Ref
	for _, ref := range refs {
		isKept := ref.Target != "" || noted[ref.ID]
		if target, ok := targets[ref.ID]; ok && !isKept {
			var err error
			isKept, err = s.addTarget(target)
			if err != nil {
				return nil, err
			}
		}
		if isKept {
			kept = append(kept, ref)
		}
	}
	return kept, nil
}

// addTarget chooses the rest of what a ref needs, unless its commit is past the limits.
func (s *selection) addTarget(target peeled) (isKept bool, err error) {
	switch target.kind {
	case gitobject.TypeCommit:
		if !s.hasCommit(target.id) {
			return false, nil
		}
	case gitobject.TypeTree:
		_, err = s.walkTree(treeAt{id: target.id}, treeWalk{chooses: true})
	default:
		s.choose(target.id)
	}
	for _, tag := range target.tags {
		s.choose(tag)
	}
	return true, err
}

func (s *selection) hasCommit(id gitobject.ID) bool { return s.chosen.Has(id) || s.had.seen.Has(id) }

func (s *selection) addCommits(ctx context.Context, current []gitobject.ID, wanted *history) error {
	commits, boundary, err := s.listCommits(ctx, wanted)
	if err != nil {
		return err
	}
	// What the guest's commits next to the new ones have need not be sent again.
	for _, commit := range boundary {
		if _, err := s.walkTree(treeAt{id: commit.tree}, treeWalk{}); err != nil {
			return err
		}
	}
	var chosen []node
	for _, id := range current {
		commit, err := readNode(s.store, id)
		if err != nil {
			return err
		}
		if s.hasCommit(id) {
			continue
		}
		if err := s.addCommit(commit); err != nil {
			return err
		}
		chosen = append(chosen, commit)
	}

	maxBytes := s.bytes + historyLimits.bytes
	for _, commit := range commits {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if s.bytes > maxBytes || s.chosen.Len() > historyLimits.objects {
			s.since = commit.time + 1
			break
		}
		if s.hasCommit(commit.id) {
			continue
		}
		if err := s.addCommit(commit); err != nil {
			return err
		}
		chosen = append(chosen, commit)
	}
	for _, commit := range chosen {
		isCut := func(parent gitobject.ID) bool { return !s.hasCommit(parent) }
		if wanted.shallow[commit.id] || slices.ContainsFunc(commit.parents, isCut) {
			s.shallow = append(s.shallow, commit.id)
		}
	}
	return nil
}

// listCommits returns the commits that the guest lacks, the newest first, and those at which
// they meet its history.
func (s *selection) listCommits(ctx context.Context, wanted *history) (commits, boundary []node, err error) {
	for len(wanted.queue) > 0 {
		if ctx.Err() != nil {
			return nil, nil, context.Cause(ctx)
		}
		commit := wanted.pop()
		switch {
		case s.had.reaches(ctx, commit.id, commit.time):
			boundary = append(boundary, commit)
			continue
		case s.earlier.Since != 0 && commit.time < s.earlier.Since:
			continue
		case len(commits) == historyLimits.commits:
			s.since = max(s.since, commit.time+1)
			continue
		}
		commits = append(commits, commit)
		for _, parent := range wanted.parentsOf(commit) {
			if err := wanted.push(parent); err != nil {
				return nil, nil, err
			}
		}
	}
	return commits, boundary, nil
}

func (s *selection) addCommit(commit node) error {
	s.choose(commit.id)
	_, err := s.walkTree(treeAt{id: commit.tree}, treeWalk{chooses: true})
	return err
}

func (s *selection) choose(id gitobject.ID) {
	if !s.chosen.Has(id) && s.chosen.Add(id) {
		s.bytes += s.store.StoredSize(id)
	}
}

// treeWalk is the state of walkTree on its way down.
type treeWalk struct {
	// chooses is false for a tree that the guest has, whose objects are only marked as done.
	chooses   bool
	isLeftOut bool
	depth     int
}

// walkTree takes a tree and what is below it. It reports whether that is all done.
func (s *selection) walkTree(tree treeAt, walk treeWalk) (isWhole bool, err error) {
	if s.done.Has(tree.id) {
		return true, nil
	}
	if s.partlyDone[tree] {
		return false, nil
	}
	if walk.depth > pathfilter.MaxDepth {
		return false, errTooDeep
	}
	entries, err := s.store.Tree(tree.id)
	if errors.Is(err, gitstore.ErrMissing) && s.mayLack {
		s.heldBack = true
		return true, nil
	}
	if err != nil {
		return false, err
	}
	if walk.chooses {
		s.choose(tree.id)
	}

	isWhole = true
	for _, entry := range entries {
		if entry.Mode == gitobject.ModeSubmodule || s.done.Has(entry.ID) {
			continue
		}
		isDone, err := s.walkEntry(join(tree.path, entry.Name), entry, walk)
		if err != nil {
			return false, err
		}
		isWhole = isWhole && isDone
	}
	if isWhole {
		s.done.Add(tree.id)
	} else {
		s.partlyDone[tree] = true
	}
	return isWhole, nil
}

func (s *selection) walkEntry(path string, entry gitobject.TreeEntry, walk treeWalk) (isDone bool, err error) {
	if !walk.isLeftOut && s.repository.leavesOutEntry(path) {
		walk.isLeftOut = true
		s.absent[path] = true
	}
	switch {
	case entry.Mode == gitobject.ModeTree:
		walk.depth++
		return s.walkTree(treeAt{id: entry.ID, path: path}, walk)
	case walk.isLeftOut && !slices.Contains(rulesFiles, entry.Name):
		s.heldBack = true
		return false, nil
	case !walk.chooses:
		s.done.Add(entry.ID)
		return true, nil
	default:
		return true, s.addBlob(entry.ID, path)
	}
}

func (s *selection) addBlob(id gitobject.ID, path string) error {
	switch {
	case s.done.Add(id):
		s.choose(id)
	case s.mayLack:
		s.heldBack = true
	default:
		return fmt.Errorf("the object %s, which holds %s, is missing", id, path)
	}
	return nil
}

// addEntries chooses the content of entries of the index.
func (s *selection) addEntries(entries []gitrepo.IndexEntry) error {
	for _, entry := range entries {
		// A partial clone fetches content as it is checked out, so an old commit may have gained some.
		isDone := s.done.Has(entry.ID) && !s.mayLack
		if entry.Mode == gitobject.ModeSubmodule || isDone {
			continue
		}
		if err := s.addBlob(entry.ID, entry.Path); err != nil && entry.Flags&gitrepo.IntentToAdd == 0 {
			return err
		}
	}
	return nil
}
