package gitbridge

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitfsck"
	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Commit is one commit that the guest made. Its text is the guest's, so escape it.
type Commit struct{ ID, Subject, Author string }

// Branch is the guest's commits, checked and ready to land. The caller closes it.
type Branch struct {
	// Name is the branch's name, without refs/heads/.
	Name string
	// Head is the commit that the branch will point at.
	Head string
	// Previous is the commit that it points at now. It is empty for a new branch.
	Previous string
	// Base is the nearest commit of the host that Head builds on. It is empty if there is none.
	Base string
	// Commits are those that no branch or tag of the host has. Head comes first.
	Commits []Commit
	// ChangedPaths are the paths that those commits add, change or delete, sorted. For a merge
	// they are its differences from each parent. They are the guest's text, so escape them.
	ChangedPaths []string
	// MissingSubmodules are the submodules that the commits point at a commit that the host lacks.
	MissingSubmodules []string
	// GitDir is the host folder that Land writes in. It is outside the workspace if that is a
	// linked worktree or a submodule, or if its .git leads elsewhere.
	GitDir string
	// Digest stands for exactly what Land will do.
	Digest string

	repository         *hostRepository
	spool              *spool
	head, previous     gitobject.ID
	headTree, baseTree gitobject.ID
	// pack is the name of the new objects' pack in dir. It is empty if the host has them all.
	dir, pack string
}

// FetchBranch reads the new commits of the guest's HEAD into TempDir, and checks them. It
// changes nothing else.
func FetchBranch(ctx context.Context, place Place, name string) (*Branch, error) {
	if err := checkBranchName(name); err != nil {
		return nil, err
	}
	repository, err := openRepository(place, topFolder)
	if err != nil {
		return nil, unusableHost(place, err)
	}
	branch := &Branch{Name: name, GitDir: repository.CommonDir, repository: repository}
	branch.previous, err = branch.checkName()
	if err != nil {
		return nil, err
	}
	branch.head, err = guestHead(ctx, repository)
	if err != nil {
		return nil, err
	}
	branch.dir, err = os.MkdirTemp(place.TempDir, "branch-")
	if err != nil {
		return nil, err
	}
	branch.spool, err = newSpool(repository, branch.dir)
	if err != nil {
		return nil, err
	}
	if err := branch.fetch(ctx); err != nil {
		branch.Close()
		return nil, err
	}
	branch.Head = branch.head.String()
	branch.Previous = branch.previous.String()
	// The head's id covers all the content, and the others say which part of it is new.
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %q %q %q", branch.GitDir, name, branch.Previous, branch.Base, branch.Commits)
	branch.Digest = fmt.Sprintf("%x", digest.Sum(nil))
	return branch, nil
}

// Close releases the objects.
func (b *Branch) Close() { b.spool.close() }

func unusableHost(place Place, err error) error {
	code := api.CodeUnsupported
	switch {
	case errors.Is(err, errNoRepository):
		return errdefs.New(api.CodeInvalidArgument, "%s is not the top of a Git repository", place.Host).
			WithHint(applyFilesHint)
	case errors.Is(err, errForeign):
		code = api.CodeDenied
	}
	return errdefs.New(code, "cannot use the Git repository of %s: %w", place.Host, err).WithHint(applyFilesHint)
}

func guestHead(ctx context.Context, repository *hostRepository) (gitobject.ID, error) {
	place := repository.place
	state, err := place.Agent.GitState(ctx, wire.GitQuery{WorkTree: place.Guest})
	head, hasCommit := gitobject.ParseID(state.Position.Commit)
	switch {
	case err != nil:
		return head, err
	case !state.Exists:
		return head, errdefs.New(api.CodeNotFound, "%s in the guest is no Git repository", place.Guest).
			WithHint(applyFilesHint)
	case state.Problem != "":
		return head, errdefs.New(api.CodeCorrupt, "cannot read the guest's Git repository: %s", state.Problem).
			WithHint(applyFilesHint)
	case !hasCommit:
		return head, noNewCommits()
	case head.Format() != repository.format || head.IsZero():
		return head, refused("%s is no id of a commit in the host's repository", head)
	}
	return head, nil
}

func noNewCommits() error {
	return errdefs.New(api.CodeWrongState, "the guest's HEAD has no commit that the host lacks").
		WithHint("Commit in the guest first. " + applyFilesHint)
}

func (b *Branch) fetch(ctx context.Context) error {
	tips, err := b.repository.sharedTips()
	if err != nil {
		return unusableHost(b.repository.place, err)
	}
	commits, met, err := b.fetchCommits(ctx, b.repository.historyOf(b.spool.store, tips...))
	if err != nil {
		return err
	}
	if !b.previous.IsZero() && !b.repository.historyOf(b.spool.store, met...).contains(ctx, b.previous) {
		return branchExists(b.Name, "has commits that the guest's HEAD lacks")
	}
	if err := b.fetchChanges(ctx, commits); err != nil {
		return err
	}

	base, err := b.findBase(ctx, met)
	if err != nil {
		return err
	}
	b.Base = base.id.String()
	b.baseTree = base.tree
	b.headTree = commits[0].tree
	if b.repository.place.LeftOut != nil {
		if _, err := b.netChanges(ctx); err != nil {
			return err
		}
	}
	b.pack, err = b.spool.writePack(ctx, b.dir)
	return err
}

// fetchChanges fetches and checks the folders and the files that the commits change.
func (b *Branch) fetchChanges(ctx context.Context, commits []node) error {
	comparisons, err := compareWithParents(b.spool, commits)
	if err != nil {
		return err
	}
	paths := map[string]bool{}
	changes := newChanges(b.spool)
	changes.visit = func(change fileChange) { paths[change.path] = true }
	if err := changes.walk(ctx, comparisons); err != nil {
		return err
	}
	b.ChangedPaths = slices.Sorted(maps.Keys(paths))
	for _, path := range slices.Sorted(maps.Keys(changes.submodules)) {
		if !hasCommits(b.repository.place, path, changes.submodules[path]) {
			b.MissingSubmodules = append(b.MissingSubmodules, path)
		}
	}
	return nil
}

// fetchCommits goes back from the head until it meets the known history. It is not enough that
// the host has a commit: that may be a stash, which the guest must not get by naming it.
// met are the known commits at which it stopped.
func (b *Branch) fetchCommits(ctx context.Context, known *history) (commits []node, met []gitobject.ID, err error) {
	seen := map[gitobject.ID]bool{}
	for next := []gitobject.ID{b.head}; len(next) > 0; next = next[1:] {
		id := next[0]
		if seen[id] {
			continue
		}
		seen[id] = true
		if known.contains(ctx, id) {
			met = append(met, id)
			continue
		}
		if len(commits) == maxBranchCommits {
			return nil, nil, tooMuch("more than %d commits", maxBranchCommits)
		}
		commit, err := fetchCommit(ctx, b.spool, id)
		if err != nil {
			return nil, nil, err
		}
		commits = append(commits, node{id: id, tree: commit.Tree, parents: commit.Parents})
		b.Commits = append(b.Commits, Commit{
			ID:      id.String(),
			Subject: shorten(commit.Subject),
			Author:  shorten(commit.Author),
		})
		next = append(next, commit.Parents...)
	}
	if len(commits) == 0 {
		return nil, nil, noNewCommits()
	}
	return commits, met, nil
}

func fetchCommit(ctx context.Context, spool *spool, id gitobject.ID) (gitobject.Commit, error) {
	const maxParents = 32
	if err := spool.fetch(ctx, gitobject.TypeCommit, id); err != nil {
		return gitobject.Commit{}, err
	}
	content, err := spool.read(id, gitobject.TypeCommit)
	if err != nil {
		return gitobject.Commit{}, err
	}
	if err := gitfsck.Commit(id.Format(), content); err != nil {
		return gitobject.Commit{}, refused("the commit %s is unsound: %v", id, err)
	}
	commit, err := gitobject.ParseCommit(id.Format(), content)
	if len(commit.Parents) > maxParents {
		return commit, tooMuch("a merge of more than %d parents", maxParents)
	}
	if commit.Tree.IsZero() {
		return commit, refused("the commit %s has no tree", id)
	}
	return commit, err
}

// shorten also lets go of the whole message, of which text is a part.
func shorten(text string) string {
	const limit = 300
	if len(text) <= limit {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// compareWithParents returns the top folders of the commits, each beside those of its parents.
func compareWithParents(spool *spool, commits []node) ([]comparison, error) {
	trees := map[gitobject.ID]gitobject.ID{}
	for _, commit := range commits {
		trees[commit.id] = commit.tree
	}
	var comparisons []comparison
	for _, commit := range commits {
		var parents []gitobject.ID
		for _, parent := range commit.parents {
			if _, isRead := trees[parent]; !isRead {
				known, err := spool.store.Commit(parent)
				if err != nil {
					return nil, err
				}
				trees[parent] = known.Tree
			}
			parents = append(parents, trees[parent])
			if len(commit.parents) > 1 {
				listing := comparison{tree: commit.tree, parents: []gitobject.ID{trees[parent]}, onlyLists: true}
				comparisons = append(comparisons, listing)
			}
		}
		if len(parents) == 0 {
			parents = []gitobject.ID{{}}
		}
		comparisons = append(comparisons, comparison{tree: commit.tree, parents: parents})
	}
	return comparisons, nil
}

// hasCommits reports whether the host has a submodule, with all of these commits.
func hasCommits(place Place, folder string, commits []gitobject.ID) bool {
	// The guest chose the path, which could lead through a link.
	if path := place.hostPath(folder); gitrepo.RealPath(path) != path || !gitrepo.IsWorkTree(path) {
		return false
	}
	submodule, err := openRepository(place, folder)
	if err != nil {
		return false
	}
	store, err := submodule.openStore()
	if err != nil {
		return false
	}
	defer store.Close()
	return !slices.ContainsFunc(commits, func(id gitobject.ID) bool { return !store.Has(id) })
}
