package workspace_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/filetree/patch"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/tests/rig"
)

const numbered = "seq 20 > a; seq 100 120 > b; printf '\\0' > bin; ln -s a link; "

func TestAnApplyKeepsTheHostsEdits(t *testing.T) {
	p := newPair(t, numbered+"chmod 600 a; mkdir d; seq 200 220 > d/old")
	p.inGuest("sed -i 2s/$/g/ a; chmod +x a; echo new > c; mv d/old new; rmdir d")
	p.onHost("sed -i 19s/$/h/ a; echo own >> b; echo own >> d/old; chmod 640 d/old")
	before := readTree(t, p.host)

	dry := p.tryApply(t.Context(), workspace.ApplyOptions{DryRun: true})
	sameTree(t, "the host after a dry run", readTree(t, p.host), before)
	applied := p.apply()
	rig.Equal(t, "what was applied", applied.files, "modified a, added c, renamed d/old new")
	rig.Equal(t, "the dry run", dry.files, applied.files)
	rig.Equal(t, "the merged files", fmt.Sprint(applied.Merged), "[a]")
	rig.Equal(t, "the host", p.onHost("grep '[gh]' a; tail -qn1 b new; stat -c %a a new; ls -A | xargs"),
		"2g\n19h\nown\nown\n700\n640\na b bin c link new\n")
	rig.Equal(t, "the diff afterwards", p.diff(), "")

	// What the person takes out again does not come back.
	p.onHost("sed -i s/2g/2/ a; rm c")
	p.inGuest("sed -i 10s/$/g/ a")
	rig.Equal(t, "a second apply", p.apply().files, "modified a")
	rig.Equal(t, "the host", p.onHost("grep '[gh]' a; test ! -e c"), "10g\n19h\n")
}

func TestUTF16IsShownAndMergedByLines(t *testing.T) {
	const save = `save() { seq 20 | sed "$1" | iconv -t utf-16 > a; }; `
	p := newPair(t, save+"save ''")
	p.inGuest(save + "save 2s/$/g/")
	p.onHost(save + "save 19s/$/h/")
	w := p.open()
	defer w.Close()
	var shown bytes.Buffer
	rig.Must(t, patch.Write(&shown, p.changes(w).Patch(0)))
	rig.Contains(t, shown.String(), "\n# +2g\n", "\nGIT binary patch\n")

	p.apply()
	merged := p.onHost("cat a")
	rig.Equal(t, "the merged file", merged, p.onHost(save+"save '2s/$/g/;19s/$/h/'; cat a"))
}

func TestAConflictChangesNothing(t *testing.T) {
	for _, c := range []struct{ name, guest, host, reason, forced string }{
		{"the same line", "sed -i 2s/$/g/ a", "sed -i '2s/$/h/;19s/$/h/' a", "a: both changed it at line 2", "2g 19h"},
		{"both added", "echo g > n", "echo h > n", "n: both added it", "g"},
		{"deleted on the host", "echo g >> a", "rm a", "a: the guest changed it, and the host deleted it", "g"},
		{"deleted in the guest", "rm a", "echo h >> a", "a: the guest deleted it, and the host changed it", ""},
		{"binary", "echo g >> bin", "echo h >> bin", "bin: both changed it, and it is binary", "g"},
		{"a link", "ln -sf b link", "rm link; echo h > link", "link: both changed it, and it is or was a link", ""},
		{"renamed onto a new file", "mv a n", "echo h > n", "n: both added it", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPair(t, numbered)
			p.inGuest(c.guest + "; echo 0 > other")
			p.onHost(c.host)
			before := readTree(t, p.host)
			refused := p.tryApply(t.Context(), workspace.ApplyOptions{})
			rig.Equal(t, "the code", errdefs.From(refused.err).Code, api.CodeConflict)
			rig.Contains(t, refused.err.Error(), c.reason)
			sameTree(t, "the host", readTree(t, p.host), before)

			forced := p.tryApply(t.Context(), workspace.ApplyOptions{Force: true})
			rig.Must(t, forced.err)
			edits := p.onHost("find . -type f | sort | xargs grep -ah '[gh]' | tr -d '\\0' | xargs")
			rig.Equal(t, "the edits that are left", strings.TrimSpace(edits), c.forced)
			rig.Must(t, p.tryUndo(forced.UndoID, false).err)
			sameTree(t, "the host after an undo", readTree(t, p.host), before)
		})
	}
}

func TestNothingIsWrittenThroughALinkOrOverAFolder(t *testing.T) {
	for _, c := range []struct{ name, guest, host string }{
		{"a folder has become a link", "echo g > d/new", "rm -r d; ln -s ../outside d"},
		{"a changed file is behind a link", "echo g > d/x", "rm -r d; ln -s ../outside d"},
		{"a folder has the name", "echo g > n", "mkdir n; echo h > n/own"},
		{"a pipe has the name", "echo g > n", "mkfifo n"},
		{"a folder still has an ignored file", "rm -r d; echo g > d", "echo h > d/own.o"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPair(t, "mkdir d ../outside; echo 1 | tee d/x ../outside/x > /dev/null; echo '*.o' > .gitignore")
			p.inGuest(c.guest)
			p.onHost(c.host)
			const look = "find . ../outside | sort; cat ../outside/x"
			before := p.onHost(look)
			refused := p.tryApply(t.Context(), workspace.ApplyOptions{Force: true})
			rig.Equal(t, "the code", errdefs.From(refused.err).Code, api.CodeConflict)
			rig.Equal(t, "the host", p.onHost(look), before)
		})
	}
}

func TestWhatMayNotBeWrittenIsLeftOut(t *testing.T) {
	for _, c := range []struct{ name, guest, reason string }{
		{"editor settings", "echo planted > .vscode/tasks.json", "protected"},
		{"new settings in another case", "echo planted > .MCP.json", "protected"},
		{"deleted settings", "rm .vscode/settings.json", "protected"},
		{"a file that moves into settings", "mv a .envrc", "protected"},
		{"settings that move away", "mv .vscode/settings.json moved", "protected"},
		{"a hook that the host points to", "echo planted > tools/pre-commit", "protected"},
		{"another spelling of .git", "mkdir -p .GIT/hooks; echo planted > .GIT/hooks/x", ".git"},
		{"an excluded path in another case", "mkdir Private; echo planted > Private/x", "excluded"},
		{"a credential file", "echo planted > .env", "credential"},
		{"a right guess at a credential", "echo secret > .env", "credential"},
		{"an absolute link", "ln -s /etc/passwd l", "lead out"},
		{"a link to the hooks", "ln -s .git/hooks l", "Git folder"},
		{"a link that climbs", "ln -s ../x l", "lead out"},
		{"a link through the host's own", "ln -s exit/passwd l", "lead out"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := newPair(t, `git init -q; git config core.hooksPath tools; mkdir .vscode tools; seq 9 > a
				echo old > .vscode/settings.json; echo secret > .env; ln -s /etc exit; : > tools/x`, "private")
			before := readTree(t, p.host)
			p.inGuest(c.guest + "; echo fine > ok")
			applied := p.tryApply(t.Context(), workspace.ApplyOptions{Force: true})
			rig.Must(t, applied.err)
			rig.Equal(t, "what was applied", applied.files, "added ok")
			rig.Contains(t, fmt.Sprint(applied.Skipped), c.reason)
			p.onHost("rm ok")
			sameTree(t, "the host", readTree(t, p.host), before)
			rig.Contains(t, p.diff(), applied.Skipped[0].Path)
		})
	}
}

// On a disk that ignores letter case, the two are one folder.
func TestARefusalHoldsForEverySpelling(t *testing.T) {
	p := newPair(t, "mkdir -p app/.vscode; touch app/.vscode/old")
	p.inGuest("mkdir app/.VSCODE; echo planted | tee app/.vscode/a app/.VSCODE/b")
	rig.Equal(t, "what was applied", p.apply().files, "")
}

func TestANewRepositoryArrivesWithoutWhatWouldRun(t *testing.T) {
	p := newPair(t, "")
	p.inGuest(`git init -q --bare --template= r; mkdir r/hooks; echo planted > r/hooks/pre-push
		touch r/objects/x r/refs/x; git -C r config core.fsmonitor planted`)
	p.apply()
	rig.Equal(t, "planted files", p.onHost("grep -rl planted . || true"), "")
}

func TestWritableLetsAProtectedFileThrough(t *testing.T) {
	p := newPair(t, "")
	p.inGuest("echo x > .envrc; echo y > .mcp.json")
	glob := p.apply().Skipped[0].Glob
	applied := p.tryApply(t.Context(), workspace.ApplyOptions{Writable: []string{glob}})
	rig.Equal(t, "what was applied", applied.files, "added .envrc")
}

func TestAnUndoKeepsLaterEdits(t *testing.T) {
	p := newPair(t, numbered+"chmod 600 b")
	p.inGuest("sed -i 2s/$/g/ a; rm b; mkdir d; echo new > d/c")
	const changes = "modified a, deleted b, added d/c"
	applied := p.apply()
	p.onHost("sed -i 19s/$/h/ a; echo later >> d/c")
	rig.Contains(t, p.tryUndo(applied.UndoID, false).err.Error(), "d/c: the undo deleted it, and the host changed it")

	forced := p.tryUndo(applied.UndoID, true)
	rig.Must(t, forced.err)
	rig.Equal(t, "the host", p.onHost("grep '[gh]' a; stat -c %a b; test ! -e d"), "19h\n600\n")
	rig.Equal(t, "the diff", p.diff(), changes)
	rig.Must(t, p.tryUndo(forced.UndoID, false).err)
	rig.Equal(t, "what the forced undo dropped", p.onHost("cat d/c"), "new\nlater\n")
}

func TestASyncKeepsTheGuestsEdits(t *testing.T) {
	p := newPair(t, numbered)
	p.inGuest("sed -i 2s/$/g/ a")
	p.onHost("sed -i 19s/$/h/ a; mv b moved; echo secret > .env; touch bin")
	synced := p.sync()
	rig.Equal(t, "what was sent", synced.files, "modified a, renamed b moved")
	rig.Contains(t, fmt.Sprint(synced.Notices), `".env"`)
	rig.Equal(t, "the guest", p.inGuest("grep '[gh]' a; ls -A | xargs"), "2g\n19h\na bin link moved\n")
	rig.Equal(t, "the diff", p.diff(), "modified a")
	rig.Equal(t, "a second sync", p.sync().files, "")

	p.onHost("sed -i 2s/$/h/ a; echo new > c")
	before := readTree(t, p.guest)
	rig.Equal(t, "the code", errdefs.From(p.trySync(false).err).Code, api.CodeConflict)
	sameTree(t, "the guest after a conflict", readTree(t, p.guest), before)
	rig.Must(t, p.trySync(true).err)
	rig.Equal(t, "the diff after force", p.diff(), "")
}

func TestAKeyInTheGuestsOwnFileIsNotSent(t *testing.T) {
	p := newPair(t, "")
	p.inGuest("echo KEY= > .env")
	p.apply()
	p.onHost("echo KEY=secret > .env")
	p.sync()
	rig.Equal(t, "the guest's file", p.inGuest("cat .env"), "KEY=\n")
}

func TestTheBaseKeepsFewPacks(t *testing.T) {
	p := newPair(t, numbered)
	for i := range 20 {
		p.onHost(fmt.Sprintf("echo %d > new%[1]d", i))
		p.sync()
	}
	if stored := rig.Glob(t, filepath.Join(p.vm.Dir, "*.[bp]a[sc][ek]")); len(stored) > 9 {
		t.Errorf("the VM has %d files for its base", len(stored))
	}
	p.inGuest("rm new* a")
	undone := p.tryUndo(p.apply().UndoID, false)
	rig.Equal(t, "the files that came back", undone.Len(), 21)
}

func TestADamagedBaseIsNeverWritten(t *testing.T) {
	p := newPair(t, "seq 20 > a")
	p.inGuest("sed -i 2s/$/g/ a")
	p.onHost("sed -i 19s/$/h/ a; printf X | dd conv=notrunc seek=9 bs=1 of=" + p.vm.Path(p.vm.Workspace.Packs[0]))
	w := p.open()
	defer w.Close()
	_, err := w.Apply(t.Context(), p.changes(w), workspace.ApplyOptions{})
	rig.Equal(t, "the code", errdefs.From(err).Code, api.CodeCorrupt)
}

func TestADryRunWritesNothing(t *testing.T) {
	p := newPair(t, numbered)
	p.inGuest("echo g >> a")
	p.apply()
	p.onHost("echo h >> b")
	host, guest := readTree(t, p.host), readTree(t, p.guest)
	w := p.open()
	defer w.Close()

	synced := p.resultOf(w.Sync(t.Context(), p.agent, p.vm, workspace.SyncOptions{DryRun: true}))
	rig.Equal(t, "the sync", synced.files, "modified b")
	undone := p.resultOf(w.Undo(t.Context(), p.home.Items()[0], nil, workspace.ApplyOptions{VM: p.vm, DryRun: true}))
	rig.Equal(t, "the undo", undone.files, "modified a")
	sameTree(t, "the host", readTree(t, p.host), host)
	sameTree(t, "the guest", readTree(t, p.guest), guest)
	rig.Equal(t, "the diff", p.diff(), "")

	p.onHost("ln -s . d")
	p.inGuest("mkdir d; touch d/x")
	blocked := p.tryApply(t.Context(), workspace.ApplyOptions{DryRun: true})
	rig.Contains(t, fmt.Sprint(blocked.err), "d/x: the host has a link or a file in the place of its folder")
}

func TestAppliesToOneFolderTakeTurns(t *testing.T) {
	b := newBench(t)
	host := gittest.Folder(t, b.dir, "seq 20 > a")
	var applies errgroup.Group
	start := make(chan struct{})
	for _, line := range []string{"2", "7", "12", "17"} {
		p := b.pairOf(t, host)
		p.fill()
		p.inGuest("sed -i " + line + "s/$/g/ a")
		w := p.open()
		t.Cleanup(w.Close)
		changes := p.changes(w)
		applies.Go(func() error {
			<-start
			_, err := w.Apply(t.Context(), changes, workspace.ApplyOptions{VM: p.vm})
			return err
		})
	}
	close(start)
	rig.Must(t, applies.Wait())
	rig.Equal(t, "the edits", gittest.Sh(t, host, "grep g a | xargs"), "2g 7g 12g 17g\n")
}
