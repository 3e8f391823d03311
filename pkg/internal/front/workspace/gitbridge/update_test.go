package gitbridge

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestTheGuestFollowsTheHostUnlessItHasWork(t *testing.T) {
	for name, c := range map[string]struct{ guest, host, notice string }{
		"a commit":         {guest: "git status", host: "commit b"},
		"an amended one":   {host: "git commit -q --amend -m Other"},
		"a staged file":    {host: "echo b > b; git add b"},
		"another branch":   {host: "git checkout -qb topic/x; commit b"},
		"a detached HEAD":  {host: "git checkout -q --detach; commit b"},
		"after a gc":       {guest: "git gc -q --prune=now", host: "commit b"},
		"a deleted .git":   {guest: "rm -rf .git", host: "commit b"},
		"a new submodule":  {host: "repo ../lib; git submodule -q add ../lib lib"},
		"a guest's commit": {guest: "commit own", host: "commit b", notice: "has made commits"},
		"a guest's reset":  {guest: "git reset -q HEAD~", host: "commit b", notice: "moved to another"},
		"a guest's index":  {guest: "touch own; git add own", host: "commit b", notice: "staged changes"},
		"a guest's branch": {guest: "git checkout -qb own", host: "commit b", notice: "another branch"},
		"a running git":    {guest: "touch .git/index.lock", host: "commit b", notice: "at work"},
		"a new repository": {guest: "rm -rf .git; repo .", host: "commit b", notice: "made there"},
		"the same branch on both": {
			guest:  "git checkout -qb topic; commit own; git checkout -q main",
			host:   "git checkout -qb topic; commit b",
			notice: "commits of its own",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "repo host").send()
			const position = "git rev-parse HEAD --branches; git ls-files --stage"
			r.inGuest(c.guest)
			r.onHost(c.host)
			before := r.inGuest("(" + position + ") 2>&1 || true")
			r.update()
			r.expectNotice(c.notice)
			r.expectSoundGuest()
			if c.notice == "" {
				r.agree(status + "; git log")
			} else if after := r.inGuest(position); after != before {
				t.Errorf("the guest moved from\n%s\nto\n%s", before, after)
			}
			branches := r.inGuest("git rev-parse --remotes=host")
			if name != "a deleted .git" && branches != r.onHost("git rev-parse --branches") {
				t.Error("the guest lacks the host's branches")
			}
		})
	}
}

func TestTheGuestFollowsOnceItsCommitsAreMerged(t *testing.T) {
	r := newRig(t, "repo host").send()
	r.inGuest("commit own")
	r.must(r.fetch("work").Land(t.Context()))
	r.onHost("git merge -q work; commit b")
	r.update()
	r.expectNotice("")
	r.agree(status)
}

func TestTheGuestFollowsOnceGitHasFinished(t *testing.T) {
	r := newRig(t, "repo host").send()
	r.inGuest("touch .git/index.lock")
	r.onHost("commit b")
	r.update()
	r.inGuest("rm .git/index.lock")
	r.update()
	r.expectNotice("")
	r.agree(status)
}

func TestAnUpdateHoldsBackWhatIsLeftOut(t *testing.T) {
	for _, earlier := range []string{"long", "old-key"} {
		r := newRig(t, "repo host; cd host; commit "+earlier)
		r.LeftOut = leaveOut("new key*", "old-key")
		r.send().onHost("commit 'new key*' SECRET")
		r.update()
		if r.guestHoldsSecret() {
			t.Error("what is left out has reached the guest")
		}
		r.inGuest(`git reset -q --hard; test -z "$(git status --porcelain)"; commit 'new keys'`)
		r.expectSoundGuest()
	}
}

func TestNoUpdateLosesACommitOfTheGuest(t *testing.T) {
	steps := []string{"commit FILE", "git checkout -qf main", "git checkout -qf topic", "git gc -q --prune=now"}
	hostSteps := append([]string{"git commit -q --amend -m FILE", "touch FILE; git add FILE"}, steps...)
	draw := rapid.Custom(func(t *rapid.T) [2]string {
		return [2]string{rapid.SampledFrom(hostSteps).Draw(t, "host"), rapid.SampledFrom(steps).Draw(t, "guest")}
	})
	for seed := range 6 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "repo host; git -C host branch topic").send()
			var made []string
			for i, round := range rapid.SliceOfN(draw, 8, 8).Example(seed) {
				r.onHost(strings.ReplaceAll(round[0], "FILE", fmt.Sprint("host", i)))
				r.inGuest(strings.ReplaceAll(round[1], "FILE", fmt.Sprint("guest", i)))
				if round[1] == steps[0] {
					made = append(made, r.inGuest("git rev-parse HEAD"))
				}
				r.update()
				reachable := r.inGuest("git rev-list --branches")
				for _, commit := range made {
					if !strings.Contains(reachable, commit) {
						t.Fatalf("%q in round %d lost %s", round, i, commit)
					}
				}
			}
			r.expectSoundGuest()
		})
	}
}
