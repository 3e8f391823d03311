package workspace_test

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/tests/rig"
)

func TestARenameConflictsAsInGit(t *testing.T) {
	for _, c := range []struct{ name, guest, host, reason string }{
		{"with a deletion", "mv a n", "rm a", "n: the guest renamed it from a, which the host no longer has"},
		{"with another rename", "mv a n", "mv a m", "n: the guest renamed it from a"},
		// At the top, the host's target would lead out of the folder.
		{"with a new target", "mv d/l l", "ln -sf ../a d/l", "d/l: the guest deleted it, and the host changed it"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPair(t, numbered+"mkdir d; ln -s b d/l")
			p.inGuest(c.guest)
			p.onHost(c.host)
			refused := p.tryApply(t.Context(), workspace.ApplyOptions{})
			if !errdefs.Is(refused.err, api.CodeConflict) {
				t.Fatalf("got %v, want a conflict", refused.err)
			}
			rig.Contains(t, refused.err.Error(), c.reason)

			rig.Must(t, p.tryApply(t.Context(), workspace.ApplyOptions{Force: true}).err)
			p.onHost("rm -f m")
			sameTree(t, "the host after force", readTree(t, p.host), readTree(t, p.guest))
		})
	}
}

func TestTheSameRenameOnBothSidesIsNoConflict(t *testing.T) {
	p := newPair(t, numbered)
	p.inGuest("mv a n; sed -i 2s/$/g/ n")
	p.onHost("mv a n; sed -i 19s/$/h/ n")
	p.apply()
	rig.Equal(t, "the edits", p.onHost("grep '[gh]' n"), "2g\n19h\n")
}

func TestARenameKeepsItsFolder(t *testing.T) {
	p := newPair(t, "mkdir -m 700 d; seq 9 > d/a")
	p.inGuest("mv d/a d/b")
	p.apply()
	rig.Equal(t, "the folder's permissions", p.onHost("stat -c %a d"), "700\n")
}

func TestAPathSelectsTheSameOfKeptChanges(t *testing.T) {
	p := newPair(t, "mkdir d; seq 9 > d/a")
	p.inGuest("mv d/a b")
	kept := p.keep()
	for _, path := range []string{"d", "b"} {
		rig.Equal(t, "the kept changes at "+path, p.storedDiff(kept, path), p.diff(path))
	}
}
