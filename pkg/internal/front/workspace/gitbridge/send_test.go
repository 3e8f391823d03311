package gitbridge

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

const (
	status = `git status --porcelain=v2 --branch; git diff; git diff --cached; git ls-files --stage -v`
	report = status + `; git status; git submodule status --recursive; git for-each-ref
		git log --patch --decorate --branches --tags --remotes $(git rev-parse -q --verify HEAD) --`
	dirty = `; echo staged > new; git add new; echo unstaged >> long; touch untracked later; git add -N later`
)

func TestGitSaysTheSameInTheGuest(t *testing.T) {
	const withSubmodule = `repo lib; repo super; cd super; git submodule -q add ../lib libs/one; commit x; cd ..; `
	for name, script := range map[string]string{
		"loose objects":     `repo host; cd host` + dirty,
		"packs and deltas":  `repo host; cd host; git gc -q; commit long; git repack -q; commit b` + dirty,
		"deltas by id":      `repo host; cd host; git -c repack.useDeltaBaseOffset=false repack -adfq`,
		"a base that stays": `repo host; cd host; seq 900 >> long; git stash -q; git gc -q; git stash drop -q`,
		"no commit":         `git init -q host; cd host; echo 1 > long` + dirty,
		"nothing at all":    `git init -q host`,
		"an empty commit":   `git init -q host; cd host; git commit -q --allow-empty -m Empty`,
		"a detached HEAD":   `repo host; cd host; git checkout -q --detach; commit b`,
		"a clone":           `repo origin; git clone -q origin host; cd host; commit b; git branch other HEAD~2`,
		"odd tags":          `repo host; cd host; git tag tree HEAD:dir; git tag blob HEAD:long; git tag -am 2 v2 v1`,
		"SHA-256":           `repo host --object-format=sha256; cd host; git gc -q; commit b` + dirty,
		"a shallow clone":   `repo origin; git clone -q --depth 2 file://$PWD/origin host`,
		"a split index":     `repo host; cd host; git update-index --split-index; git rm -q dir/a; commit long` + dirty,
		"index version 4":   `repo host; cd host; git update-index --index-version 4` + dirty,
		"a linked worktree": `repo main; git -C main worktree add -q ../host; cd host; commit b` + dirty,
		"a submodule":       withSubmodule + `ln -s super/libs/one host`,
		"submodules":        withSubmodule + `mv super host; cd host/libs/one; commit b` + dirty,
		"an empty one":      withSubmodule + `git clone -q super host`,
		"both at once": withSubmodule + `git -C super worktree add -q ../host
			cd host; git submodule -q update --init`,
		"a nested one":    `repo host; repo host/inner`,
		"links and modes": `repo host; cd host; ln -s long link; chmod +x dir/a; git add .; git commit -qm Modes`,
		"line ends": `repo host; cd host; git config core.autocrlf true; rm long; git checkout -q long
			git config core.safecrlf false; touch long`,
		"info/exclude": `repo host; cd host; echo '*.o' >> .git/info/exclude; touch x.o`,
		"a conflict": `repo host; cd host; git checkout -qb other HEAD~; commit long other
			git merge -q main >/dev/null || true`,
		"indexes of packs and commits": `repo host; cd host; git gc -q --cruft; commit long; git repack -qd --write-midx
			git commit-graph write --reachable --split --no-progress
			git pack-objects -q --all .git/objects/pack/pack </dev/null`,
		"a sparse index": `repo host; cd host; commit away/deep/b; git sparse-checkout set --sparse-index dir`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, script)
			r.Host = gitrepo.RealPath(r.Host)
			r.send()
			r.expectNotice("")
			if name == "a detached HEAD" || name == "a sparse index" {
				// The long status draws on the reflog, and on the form of the index.
				r.agree(strings.Replace(report, "git status;", "", 1))
			} else {
				r.agree(report)
			}
			r.agree(`git submodule -q foreach 'git status --porcelain=v2 --branch; git log --oneline'`)
			r.agree(`git add -A 2>/dev/null; GIT_AUTHOR_DATE=@1700000000 GIT_COMMITTER_DATE=@1700000000 \
				git commit -q --allow-empty -m Next; git log -1 --format='%H %P'`)
			r.inGuest("git gc -q")
			r.expectSoundGuest()
		})
	}
}

func TestAPartialCloneStaysOne(t *testing.T) {
	r := newRig(t, `repo origin; git -C origin config uploadpack.allowFilter true
		git clone -q --filter=blob:none file://$PWD/origin host; rm -rf origin`).send()
	r.expectNotice("")
	r.agree(status + "; git log")
	r.inGuest("commit long")
	r.expectSoundGuest()
}

func TestGitNeedNotReadTheFilesAgain(t *testing.T) {
	r := newRig(t, `repo host; cd host; touch -d 2020-01-01 long dir/a; git status >/dev/null
		echo dir/b > dir/a; touch -d 2020-01-01 dir/a`).send()
	// This command trusts the index, and reads no file.
	if got := r.inGuest("git diff-files --name-only"); got != "dir/a\n" {
		t.Errorf("Git takes these for changed: %q", got)
	}
}

func TestCredentialsStayOnTheHost(t *testing.T) {
	r := newRig(t, `repo host; cd host
		git remote add origin https://me:SECRET@example.com/a.git
		git config http.extraHeader 'Authorization: SECRET'; git config credential.helper '!echo SECRET'
		git config user.signingKey SECRET; git config branch.main.remote https://SECRET@example.com/a.git
		git config submodule.x.url https://SECRET@example.com/x.git; git config alias.x '!SECRET'
		echo SECRET > .git/hooks/pre-push; echo SECRET-stashed > .env; git stash -uq
		echo SECRET-dangling | git hash-object -w --stdin
		commit token SECRET-amended; git reset -q --hard HEAD~; git gc -q
		ln -sf ../config .git/info/exclude; git config core.attributesFile .git/config
		echo '*.swp' > ../global-rules; touch x.swp
		printf '[user]\nname = Ada\nemail = ada@example.com\n' > ../global
		git config -f ../global core.excludesFile $PWD/../global-rules`)
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(r.base, "global"))
	r.send()
	if r.guestHoldsSecret() {
		t.Error("a credential has reached the guest")
	}
	got := r.inGuest("git config user.name; git config user.email; git remote get-url origin; git status --porcelain")
	if want := "Ada\nada@example.com\nhttps://example.com/a.git\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestURLsLoseTheirCredentials(t *testing.T) {
	for address, want := range map[string]string{
		"https://token@host/a.git":        "https://host/a.git",
		"https://me:p/a@ss@host/a.git":    "",
		"https://me@corp:p@ss@host/a.git": "https://host/a.git",
		"https://host/a.git?token=x":      "https://host/a.git",
		"https://host/@me/a.git":          "https://host/@me/a.git",
		"https://host:8443/@me/a.git":     "https://host:8443/@me/a.git",
		"https://token@host/@me/a.git":    "https://host/@me/a.git",
		"https://token@host/a@b.git":      "",
		"https://me:12/34@host/a.git":     "",
		"https://host/a.git?token=a@b":    "",
		"me@corp:password@host:a.git":     "",
		"ssh://git:password@host:22/a":    "ssh://git@host:22/a",
		"git@host:me/a.git":               "git@host:me/a.git",
		"git@host:@me/a.git":              "git@host:@me/a.git",
		"me:password@host:a.git":          "",
		"ext::sshpass -p password ssh h":  "",
		"../lib":                          "../lib",
	} {
		if got := withoutCredentials(address); got != want {
			t.Errorf("%s became %q, want %q", address, got, want)
		}
	}
}

func TestWhatIsLeftOutIsNeitherSentNorDeleted(t *testing.T) {
	r := newRig(t, `repo host; cd host; commit private/key SECRET-old; commit private/key SECRET-new
		commit twin/a same; commit public/a same; commit dir/hidden SECRET; git gc -q
		git worktree add -q inner; rm -r inner/private inner/dir/hidden; echo inner >> .git/info/exclude
		echo SECRET-staged | tee -a private/key > private/new; git add private`)
	r.LeftOut = leaveOut("private", "dir/hidden", "twin")
	r.send()
	if all := strings.Join(r.sent.Notices, "\n"); !strings.Contains(all, "dir/hidden, private/key, twin/a.") {
		t.Errorf("the notices are %q", all)
	}
	if r.guestHoldsSecret() {
		t.Error("what is left out has reached the guest")
	}
	got := r.inGuest(`git status --porcelain; git show HEAD:public/a; echo more >> dir/a; git stash -q; git stash pop -q
		git commit -qam More; git gc -q; git show --name-status --format=
		git checkout -q v1; git checkout -q main; git reset -q --hard; git status --porcelain; ls`)
	if want := "same\nM\tdir/a\ndir\ninner\nlong\npublic\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	r.expectSoundGuest()
}

func TestForgedPointersAreNotFollowed(t *testing.T) {
	const own = `git init -q host; git -C victim rev-parse HEAD > host/.git/refs/heads/main; `
	for name, script := range map[string]string{
		"a .git file":      `mkdir host; echo "gitdir: $PWD/victim/.git" > host/.git`,
		"a .git link":      `mkdir host; ln -s ../victim/.git host/.git`,
		"another worktree": `git -C victim worktree add -q ../other; mkdir host; cp other/.git host`,
		"commondir":        own + `echo $PWD/victim/.git > host/.git/commondir; echo $PWD/host/.git > host/.git/gitdir`,
		"alternates":       own + `echo $PWD/victim/.git/objects > host/.git/objects/info/alternates`,
		"linked objects":   own + `rm -r host/.git/objects; ln -s $PWD/victim/.git/objects host/.git`,
		"linked packs":     own + `git -C victim gc -q; ln -s $PWD/victim/.git/objects/pack/* host/.git/objects/pack`,
		"linked folders":   own + `ln -s $PWD/victim/.git/objects/?? host/.git/objects`,
		"a nested .git":    `mkdir -p host/inner; echo "gitdir: $PWD/victim/.git" > host/inner/.git`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, `repo victim; (cd victim; commit key SECRET); `+script).send()
			r.expectNotice("may not be read")
			if r.guestHoldsSecret() {
				t.Error("another repository has reached the guest")
			}
			r.MayRead = func(string) bool { return true }
			if !r.send().guestHoldsSecret() {
				t.Errorf("a repository that may be read was not sent: %q", r.sent.Notices)
			}
		})
	}
}

func TestWithoutARepositoryTheGuestHasNone(t *testing.T) {
	for script, notice := range map[string]string{
		`mkdir host`:              "",
		`git init -q; mkdir host`: "only a part of the repository",
		`repo host; git -C host config extensions.refStorage reftable`: "reftable",
		`repo host; rm -rf host/.git/objects/??`:                       "is missing",
		`mkdir host; echo 'gitdir: /gone' > host/.git`:                 "cannot be found",
	} {
		r := newRig(t, script)
		r.inGuest("git init -q")
		r.send().expectNotice(notice)
		if _, err := os.Lstat(filepath.Join(r.Guest, ".git")); err == nil {
			t.Errorf("after %s, the guest has a .git", script)
		}
	}
}

func TestDamagedObjectsAreNotPassedOn(t *testing.T) {
	for name, script := range map[string]string{
		"in a pack": `git gc -q; pack=$(echo .git/objects/pack/*.pack); chmod u+w $pack
			at=$(git show-index < ${pack%pack}idx | grep $(git rev-parse HEAD:dir/a) | cut -d' ' -f1)
			printf XX | dd of=$pack bs=1 seek=$((at + 4)) conv=notrunc status=none`,
		"loose": `file() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
			cp -f $(file HEAD:long) $(file HEAD:dir/a)`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newRig(t, "repo host; cd host; "+script).send().expectNotice("damaged")
		})
	}
}

func TestOldFlawsAndReplacementsAreNoObstacle(t *testing.T) {
	r := newRig(t, `repo host; cd host
		tree=$( (printf 0; git cat-file tree HEAD^{tree}) | git hash-object -t tree -w --literally --stdin)
		flawed=$(printf 'tree %s\nparent %s\nauthor Old<old> 1 +00\ncommitter Old 1\n\nOld\n' \
			$tree $(git rev-parse HEAD) | git hash-object -t commit -w --literally --stdin)
		git reset -q $flawed; git replace --graft HEAD~`).send()
	r.expectNotice("")
	r.agree("git status --porcelain; git --no-replace-objects log --patch")
	r.inGuest("commit long")
	r.must(r.fetch("work").Land(t.Context()))
	r.onHost("git log --patch work")
}

func TestASecondSendBringsOnlyWhatIsMissing(t *testing.T) {
	r := newRig(t, `repo host; repo host/inner`)
	r.inGuest("repo .; commit own; rm own; echo exit 1 > .git/hooks/pre-commit")
	first := r.send().sent

	unreachable := r.Place
	unreachable.Agent = nil
	again, err := Send(t.Context(), unreachable, first.Fingerprint)
	if err != nil || again.Fingerprint != first.Fingerprint {
		t.Errorf("got %v and %v for an unchanged host", again, err)
	}

	r.inGuest("git branch stray; rm inner/long inner/dir/a")
	r.onHost("commit dir/b; rm -rf inner")
	r.send()
	r.agree(report + "; find . -name .git -o -name pre-commit")
	r.expectSoundGuest()
	// The first pack has three commits, four trees, three blobs and a tag.
	counts := r.inGuest("for index in .git/objects/pack/*.idx; do git show-index < $index | wc -l; done | sort -n")
	if counts != "4\n11\n" {
		t.Errorf("the packs have these numbers of objects: %q", counts)
	}
}

func TestWhatTheHostTakesBackIsKnownAndNotKept(t *testing.T) {
	const staged = "echo SECRET > key; git add key"
	for name, c := range map[string]struct {
		before, after string
		isWithdrawn   bool
	}{
		"nothing":            {staged, "", false},
		"new commits":        {staged + "; touch later; git add -N later", "commit later; git gc -q", false},
		"a merged branch":    {"git branch old HEAD~", "git branch -qd old", false},
		"a first repository": {"rm -rf .git", "repo .", false},
		"an unstaged file":   {staged, "git rm -q --cached key", true},
		"an amended commit":  {"commit key SECRET", "git rm -q key; git commit -q --amend --allow-empty -m No", true},
		"a deleted branch":   {"git checkout -qb x; commit key SECRET", "git checkout -q main; git branch -qD x", true},
		"a deleted tag":      {"git tag -am SECRET x", "git tag -d x", true},
		"a deleted .git":     {"commit key SECRET", "rm -rf .git", true},
		"a nested one":       {"repo inner; cd inner; commit key SECRET", "rm -rf inner/.git", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "repo host; cd host; "+c.before).send()
			r.onHost(c.after + "\nrm -f key inner/key")
			r.inGuest("rm -f key inner/key")
			r.copyFiles()
			if got := HoldsWithdrawn(t.Context(), r.Place, r.sent.Fingerprint); got != c.isWithdrawn {
				t.Errorf("got %v", got)
			}
			if c.isWithdrawn && r.send().guestHoldsSecret() {
				t.Error("the guest still has it")
			}
		})
	}
}

func TestALongHistoryIsCut(t *testing.T) {
	defaults := historyLimits
	defer func() { historyLimits = defaults }()
	for _, lower := range []func(){
		func() { historyLimits.commits = 3 },
		func() { historyLimits.objects = 8 },
	} {
		historyLimits = defaults
		lower()
		r := newRig(t, `git init -q host; cd host
			for n in 1 2 3 4 5 6; do GIT_COMMITTER_DATE=@170000000$n commit file $n; git tag v$n; done`).send()
		r.expectNotice("shallow clone")
		if got := r.inGuest("git rev-list --count HEAD; git tag"); got != "3\nv4\nv5\nv6\n" {
			t.Errorf("got %q", got)
		}
		r.onHost("commit file")
		r.update()
		r.agree(status + "; git log -4")
		r.expectSoundGuest()
	}
}
