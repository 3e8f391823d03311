package gitbridge

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitobject"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// planFollow decides whether the guest's HEAD and index take the host's. It returns nil if
// they stay. branches are the host's.
func (t *transfer) planFollow(ctx context.Context, branches []gitrepo.Ref) *wire.GitFollow {
	taken, hasNote := readHeadNote(t.guest)
	if hasNote && taken == t.position {
		return nil
	}
	if !hasNote {
		t.notifyStayed("its repository was made there")
		return nil
	}
	if reason := t.reasonToStay(ctx, taken, branches); reason != "" {
		t.notifyStayed(reason)
		return nil
	}
	return &wire.GitFollow{From: t.guest.Position, To: t.position, BranchCommit: t.guest.BranchCommit}
}

// reasonToStay returns what of the guest's work following would lose or upset, if anything.
// taken is the host's position that the guest took last.
func (t *transfer) reasonToStay(ctx context.Context, taken wire.GitPosition, branches []gitrepo.Ref) string {
	guest := t.guest.Position
	commit, _ := gitobject.ParseID(guest.Commit)
	takenCommit, _ := gitobject.ParseID(taken.Commit)
	if guest.Branch != taken.Branch {
		return "it is on another branch"
	}
	// The guest's commits are no reason once the host has merged them.
	isIn := func(tip gitobject.ID) bool { return t.repository.historyOf(t.store, tip).contains(ctx, commit) }
	if commit != takenCommit && (!isIn(t.head.ID) || isIn(takenCommit)) {
		return "it has made commits, or moved to another one"
	}

	hasStaged := guest.Index != taken.Index || commit != takenCommit
	if hasStaged && guest.Index != t.position.Index {
		digest, err := digestOfCommit(t.repository, t.store, commit)
		if err != nil || digest != guest.Index {
			return "it has staged changes"
		}
	}

	// The host may have switched to a branch on which the guest has committed before.
	other, exists := gitobject.ParseID(t.guest.BranchCommit)
	if !exists || (t.head.Target == guest.Branch && !t.head.ID.IsZero()) {
		return ""
	}
	known := t.repository.historyOf(t.store, readObjectsNote(t.guest).Tips...)
	known.pushTips(idsOf(branches)...)
	if t.head.ID.IsZero() || !known.contains(ctx, other) {
		return "it has commits of its own on the host's branch"
	}
	return ""
}

func (t *transfer) notifyStayed(reason string) {
	t.isUnfinished = true
	target := t.position.Commit
	if t.head.Target != "" {
		target = "host/" + strings.TrimPrefix(t.head.Target, gitrepo.BranchPrefix)
	}
	advice := ""
	if !t.head.ID.IsZero() {
		advice = " The host's commit is there as " + target + "."
	}
	t.notify("The guest's HEAD and index did not follow the host's, because %s.%s", reason, advice)
}
