package gitbridge

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
)

func (r *rig) fetch(name string) *Branch {
	r.t.Helper()
	branch, err := FetchBranch(r.t.Context(), r.Place, name)
	r.must(err)
	r.t.Cleanup(branch.Close)
	return branch
}

func (r *rig) patchOf(branch *Branch) string {
	r.t.Helper()
	files, err := branch.Files(r.t.Context())
	r.must(err)
	var text strings.Builder
	for _, file := range files {
		r.must(patch.Write(&text, file))
	}
	return text.String()
}

// expectPatchLeadsToHead has Git apply the files of a branch that has landed to its base.
func (r *rig) expectPatchLeadsToHead(branch *Branch) {
	r.t.Helper()
	r.must(os.WriteFile(filepath.Join(r.base, "patch"), []byte(r.patchOf(branch)), 0o600))
	r.onHost("export GIT_INDEX_FILE=" + r.base + "/index; git read-tree " + cmp.Or(branch.Base, "--empty") +
		"; git apply --cached ../patch; git diff --cached --exit-code " + branch.Head)
}

// everyFile lists the host's files, with their checksums.
const everyFile = "find . -type f | sort | xargs cksum"

func (r *rig) expectRefusal(name string, code api.Code, text string) {
	r.t.Helper()
	before := r.onHost(everyFile)
	_, err := FetchBranch(r.t.Context(), r.Place, name)
	if !errdefs.Is(err, code) || !strings.Contains(err.Error(), text) {
		r.t.Errorf("for %q got %v, want %s with %q", name, err, code, text)
	}
	if r.onHost(everyFile) != before {
		r.t.Error("the host has changed")
	}
}

func TestCommitsComeHomeUnchanged(t *testing.T) {
	for name, c := range map[string]struct {
		host, guest string
		commits     int
		paths       string
	}{
		"two commits":   {"repo host", "commit dir/deep/b; git rm -q long; commit dir/a", 2, "dir/a dir/deep/b long"},
		"packed":        {"repo host", "commit long; commit long; git gc -q", 2, "long"},
		"SHA-256":       {"repo host --object-format=sha256", "commit b", 1, "b"},
		"a first one":   {"git init -q host", "git commit -q --allow-empty -m Empty; commit b", 2, "b"},
		"a worktree":    {"repo main; git -C main worktree add -q ../host", "commit b", 1, "b"},
		"a revert":      {"repo host", "git revert --no-edit HEAD", 1, "long"},
		"file and tree": {"repo host", "git rm -qr dir long; commit dir; commit long/x", 2, "dir dir/a long long/x"},
		"links, modes and binaries": {
			"repo host", `chmod +x long; ln -sf x dir/a; printf '\0' > b; git add .; git commit -qm Kinds`,
			1, "b dir/a long",
		},
		"a merge": {
			"repo host", "git checkout -qb side HEAD~; commit b; git checkout -q main; git merge -q side", 2, "b long",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, c.host).send()
			r.inGuest(c.guest)
			r.onHost("echo edit > own; git add own")
			before := r.onHost(status)
			branch := r.fetch("fix/it")
			if len(branch.Commits) != c.commits || strings.Join(branch.ChangedPaths, " ") != c.paths {
				t.Errorf("got %v, which change %q", branch.Commits, branch.ChangedPaths)
			}
			first := branch.Commits[0]
			want := r.inGuest("git log -1 --format='format:%H%s%an <%ae>'")
			if first.ID+first.Subject+first.Author != want {
				t.Errorf("the first commit is %v", first)
			}
			r.must(branch.Land(t.Context()))
			if r.onHost("git log --patch fix/it") != r.inGuest("git log --patch") || r.onHost(status) != before {
				t.Error("the histories differ, or more than the branch has changed")
			}
			r.onHost("git fsck --strict")
			r.expectPatchLeadsToHead(branch)
		})
	}
}

func TestOnlyAFreeBranchMovesAndOnlyForward(t *testing.T) {
	r := newRig(t, `repo host; cd host; git worktree add -q ../linked; git checkout -qb ahead; commit b
		git checkout -q main; git branch folder/x; git update-ref refs/remotes/origin/main HEAD
		git remote set-head origin main; git pack-refs --all`).send()
	r.expectRefusal("work", api.CodeWrongState, "no commit that the host lacks")
	r.inGuest("commit own")
	invalid := []string{"", "-x", "HEAD", "a..b", "a b", "../x", "x.lock", "x/", ".x", "a@{1}", "refs/heads/x"}
	for _, name := range invalid {
		r.expectRefusal(name, api.CodeInvalidArgument, "not a valid name")
	}
	for name, reason := range map[string]string{
		"main": "checked out", "linked": "checked out", "ahead": "has commits",
		"folder": "in the way", "ahead/x": "in the way", "AHEAD": "in the way",
		"origin/main": "refs/remotes/origin/main", "origin": "refs/remotes/origin/HEAD", "v1": "refs/tags/v1",
	} {
		r.expectRefusal(name, api.CodeAlreadyExists, reason)
	}

	first := r.fetch("work")
	r.must(first.Land(t.Context()))
	r.inGuest("commit more")
	second := r.fetch("work")
	if second.Previous != first.Head || len(second.Commits) != 1 || second.Digest == first.Digest {
		t.Errorf("the second time got %+v", second)
	}
	r.onHost("touch .git/refs/heads/work.lock")
	if err := second.Land(t.Context()); !errdefs.Is(err, api.CodeConflict) {
		t.Errorf("got %v for a locked branch", err)
	}
	r.onHost("rm .git/refs/heads/work.lock; git branch -f work ahead")
	if err := second.Land(t.Context()); !errdefs.Is(err, api.CodeAlreadyExists) {
		t.Errorf("got %v for a branch that has moved", err)
	}
	r.onHost("git branch -f work " + first.Head)
	r.must(second.Land(t.Context()))
	r.onHost("git show work:more")
}

func TestBothSidesNeedARepository(t *testing.T) {
	newRig(t, "mkdir host").expectRefusal("work", api.CodeInvalidArgument, "not the top of a Git repository")
	newRig(t, "repo host").expectRefusal("work", api.CodeNotFound, "no Git repository")
}

func TestSubmoduleCommitsThatStayBehindAreNamed(t *testing.T) {
	r := newRig(t, `repo lib; repo host; cd host; git submodule -q add ../lib new; git submodule -q add ../lib old
		commit b`).send()
	r.inGuest("(cd new; commit b); git -C old checkout -q HEAD~; git commit -qam Move")
	branch := r.fetch("work")
	if got := branch.MissingSubmodules; !slices.Equal(got, []string{"new"}) {
		t.Errorf("got %q", got)
	}
	if got := r.patchOf(branch); !strings.Contains(got, "+Subproject commit "+r.inGuest("git rev-parse HEAD:new")) {
		t.Errorf("the patch is\n%s", got)
	}
}

func TestAMergeOfTheHostsCommitsShowsOnlyTheGuestsWork(t *testing.T) {
	r := newRig(t, "repo host; cd host; commit private/key SECRET")
	r.LeftOut = leaveOut("private")
	r.send().inGuest("commit own")
	r.onHost("commit private/key SECRET-new; commit b")
	r.update()
	r.inGuest("rm b; git merge -q host/main")
	branch := r.fetch("work")
	got := r.patchOf(branch)
	if branch.Base+"\n" != r.onHost("git rev-parse HEAD") || strings.Count(got, "diff --git") != 1 {
		t.Errorf("the patch from %s is\n%s", branch.Base, got)
	}
}

func TestAHostileGuestsCommitsAreRefused(t *testing.T) {
	// add commits an entry beside those of HEAD.
	const tools = `
		blob=$(git rev-parse HEAD:long); tree=$(git rev-parse HEAD:dir)
		point() { echo $1 > .git/refs/heads/main; }
		add() {
			top=$( (git ls-tree HEAD; printf '%s %s %s\t%s\n' "$@") | git mktree --missing)
			point $(git commit-tree -p HEAD -m Evil $top)
		}
		file() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
	`
	for name, c := range map[string]struct {
		script string
		code   api.Code
		text   string
	}{
		"a .git":         {"add 040000 tree $tree .GIT", api.CodeCorrupt, "taken for .git"},
		"a way up":       {"add 040000 tree $tree ..", api.CodeCorrupt, "not the name of a file"},
		"a name twice":   {"add 120000 blob $blob dir", api.CodeCorrupt, "twice"},
		"a missing blob": {"add 100644 blob $(printf %040d 1) x", api.CodeCorrupt, "guest lacks"},
		"a submodule that runs": {
			`commit .gitmodules '[submodule "x"] url = -oProxyCommand=x'`, api.CodeCorrupt, "dangerous URL",
		},
		"a bad commit": {
			`git cat-file commit HEAD | sed 's/^author .*/author x/' > bad
			point $(git hash-object -t commit -w --literally bad)`,
			api.CodeCorrupt, "author or committer",
		},
		"a blob as HEAD": {"point $blob", api.CodeCorrupt, "not a commit"},
		"forged content": {
			"commit x; commit y; cp -f $(file HEAD:y) $(file HEAD:x)", api.CodeCorrupt, "does not have the content",
		},
		"a left-out file": {
			"git config core.sparseCheckout false; commit private/new; git rm -q private/new; commit b",
			api.CodeDenied, "private/new",
		},
		"its deletion": {"git update-index --force-remove private/key; commit b", api.CodeDenied, "private/key"},
		"its deletion by a merge": {
			`side=$(git commit-tree -m Side $(git mktree </dev/null))
			point $(git commit-tree -p HEAD -p $side -m Evil HEAD~^{tree})`, api.CodeDenied, "private/key",
		},
		"its deletion by an old commit": {
			"point $(git commit-tree -p HEAD~ -p HEAD -m Evil HEAD~^{tree})", api.CodeDenied, "private/key",
		},
		"a link that a Mac takes for a folder": {"add 120000 blob $blob DIR", api.CodeCorrupt, "a link"},
		"folders that no workspace can have": {
			`git update-index --add --cacheinfo 100644,$blob,$(printf 'd/%.0s' $(seq 300))x; git commit -qm Deep`,
			api.CodeLimitExceeded, "nested",
		},
		"endless checks": {
			`blob=$(yes "$(printf %01000d 1)" | head -n 8000 | git hash-object -w --stdin)
			tree=$(for n in $(seq 20); do printf '100644 blob %s\t.gitattributes:%d\n' $blob $n; done | git mktree)
			add 040000 tree $tree bomb`, api.CodeLimitExceeded, "that Git obeys",
		},
		"its content": {
			"add 100644 blob $(git rev-parse HEAD:private/key) x", api.CodeCorrupt, "guest lacks",
		},
		"the host's stash": {"point $(cat stash-id)", api.CodeCorrupt, "guest lacks"},
		"a very large text": {
			"seq 300000 | git commit -q --allow-empty -F -", api.CodeLimitExceeded, "message",
		},
		"endless paths": {
			`for n in $(seq 12); do
				tree=$(for m in $(seq 20); do printf '040000 tree %s\t%0200d\n' $tree $m; done | git mktree)
			done
			add 040000 tree $tree bomb`, api.CodeLimitExceeded, "too many changes",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, `repo host; cd host; commit private/key SECRET
				echo SECRET > .env; git stash -uq; git rev-parse stash > stash-id`)
			r.LeftOut = leaveOut("private")
			r.send().inGuest(tools + c.script)
			r.expectRefusal("work", c.code, c.text)
		})
	}
}
