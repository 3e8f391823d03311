package workspace_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestTheLinkThatMarksACredentialStays(t *testing.T) {
	for _, guest := range []string{"rm .env", "ln -sf other .env", "mv .env moved", "rm current"} {
		p := newPair(t, "mkdir prod; echo secret > prod/keys; ln -s prod current; ln -s current/keys .env")
		p.inGuest(guest)
		skipped := p.apply().Skipped
		p.trySync(true)
		rig.Equal(t, "keys in the guest after "+guest, p.inGuest("grep -rl secret . || true"), "")
		rig.Contains(t, fmt.Sprint(skipped), "credential")
	}
}

func TestAKeyBehindTheGuestsOwnLinkIsNotSent(t *testing.T) {
	p := newPair(t, "")
	p.inGuest("echo KEY= > settings; ln -s settings .env")
	p.apply()
	p.onHost("echo KEY=secret > .env")
	p.sync()
	rig.Equal(t, "the guest's file", p.inGuest("cat settings"), "KEY=\n")

	p.inGuest("rm settings")
	rig.Contains(t, fmt.Sprint(p.apply().Skipped), "credential")
}

func TestKeptChangesLeaveOutWhatIsHiddenByNow(t *testing.T) {
	p := newPair(t, "echo private > notes")
	p.inGuest("rm notes; echo new > a")
	kept := p.keep()
	p.hidden = []string{"notes"}
	rig.Equal(t, "the kept changes", p.storedDiff(kept), "added a")
}

func TestAnExcludeMayBeginWithTheFolder(t *testing.T) {
	b := newBench(t)
	p := b.pairOf(t, gittest.Folder(t, b.dir, "mkdir d; touch a b d/a d/b"))
	p.fill(p.host+"/a", p.guest+"/d/b")
	rig.Equal(t, "the guest's files", readTree(t, p.guest).paths(), "b d/a")
}

func TestALinkDoesNotTakeThePlaceOfTheWayToAMount(t *testing.T) {
	b := newBench(t)
	p := b.pairOf(t, gittest.Folder(t, b.dir, "touch a; ln -s /mnt/large data"))
	p.mounts = []vm.Mount{{Guest: p.guest + "/data/set"}}
	p.inGuest("mkdir -p data/set; echo mounted > data/set/x")
	p.fill()
	rig.Equal(t, "the guest's files", readTree(t, p.guest).paths(), "a data/set/x")
	rig.Equal(t, "the diff", p.diff(), "")
}

func TestAMountLeavesItsNeighboursInGit(t *testing.T) {
	b := newBench(t)
	p := b.pairOf(t, gittest.Folder(t, b.dir, `git init -q; mkdir app; echo 1 > app/a
		git add .; git commit -qm first`))
	p.mounts = []vm.Mount{{Guest: p.guest + "/app/node_modules"}}
	p.fill()
	rig.Equal(t, "the guest's history", p.inGuest("git show HEAD:app/a; git status -s"), "1\n")
}

func TestMiragesHomeIsNoPartOfAWorkspace(t *testing.T) {
	b := newBench(t)
	host, err := filepath.EvalSymlinks(b.dir)
	rig.Must(t, err)
	p := b.pairOf(t, host)
	p.guest = t.TempDir()
	p.onHost("touch a")
	p.fill()
	rig.Equal(t, "the guest's files", readTree(t, p.guest).paths(), "a")
}

func TestABaseWithAFileThatIsIgnoredByNowIsNoStart(t *testing.T) {
	p := newPair(t, "echo private > notes")
	isNear := func() bool {
		w := p.open()
		defer w.Close()
		survey, err := w.Survey(t.Context())
		rig.Must(t, err)
		return w.IsNearBase(t.Context(), survey)
	}
	p.onHost("echo other > .gitignore")
	rig.Equal(t, "near after a small change", isNear(), true)
	p.onHost("echo notes > .gitignore")
	rig.Equal(t, "near after the file is ignored", isNear(), false)
}
