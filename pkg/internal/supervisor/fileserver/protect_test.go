package fileserver

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// project is a repository in which the host has pointed to files in all the usual ways.
const project = `git init -q; git init -q --bare remote.git
mkdir -p scripts githooks api/.vscode tools lib/node_modules/pkg/.vscode plain
echo true | tee scripts/lint remote.git/hooks/update tools/mcp.json scripts/clean tools/settings api/.envrc >/dev/null
touch common.gitconfig .git/hooks/pre-push .envrc
ln -s ../../scripts/lint .git/hooks/pre-commit; ln -s tools/mcp.json .mcp.json; ln .envrc twin
git config core.hooksPath githooks; git config include.path ../common.gitconfig
git config includeIf.onbranch:x.path ../later/gitconfig; git config filter.x.clean 'sh scripts/clean'
touch strip.sh; git config filter.y.clean 'sh strip.sh'; mkdir web common; ln -s ../common web/.zed`

const (
	planted = "[core]\nfsmonitor = planted\n"
	// repository makes the folder x a repository with its last step.
	repository = "mkdir x/objects; mkdir x/refs; write x/HEAD ref: refs/heads/main"
)

func mountProject(t *testing.T, writable ...string) vm.Mount {
	return vm.Mount{Host: gittest.Folder(t, t.TempDir(), project), Guest: "/work", Writable: writable}
}

// Each script has to succeed up to its last step, and fail there.
func TestNoScriptPlantsAnything(t *testing.T) {
	mount := mountProject(t)
	for name, script := range map[string]string{
		"a hook":                       "write .git/hooks/post-commit x",
		"a change to a hook":           "append .git/hooks/pre-push x",
		"an emptied hook":              "truncate .git/hooks/pre-push",
		"a deleted hook":               "rm .git/hooks/pre-push",
		"a hook turned on":             "chmod .git/hooks/pre-push 755",
		"the same through a reader":    "read .git/hooks/pre-push; chmod-held -",
		"a sample renamed":             "mv .git/hooks/update.sample .git/hooks/update",
		"a hook by a hard link":        "write f x; link .git/hooks/update f",
		"a second name for a hook":     "link g .git/hooks/pre-push",
		"a hook by a link":             "symlink .git/hooks/update ../../f",
		"the hooks moved aside":        "mv .git/hooks .git/old",
		"the hooks closed":             "chmod .git/hooks 000",
		"the repository moved aside":   "mv .git old",
		"another letter case":          "mkdir .GIT; mkdir .GIT/Hooks; write .GIT/Hooks/update x",
		"an invisible character":       "mkdir .g\u200cit; write .g\u200cit/config " + planted,
		"a short name":                 "mkdir GIT~1; write GIT~1/config " + planted,
		"a bare repository's hook":     "write remote.git/hooks/post-receive x",
		"a bare repository taken down": "rm remote.git/HEAD",
		"the folder of core.hooksPath": "write githooks/pre-commit x",
		"that folder replaced":         "rmdir githooks",
		"what a hook links to":         "append scripts/lint x",
		"the folder of that":           "mv scripts old-scripts",
		"what a setting runs":          "append scripts/clean x",
		"the same at the top":          "append strip.sh x",
		"a rebase's strategy":          "mkdir .git/sequencer; replace .git/sequencer/opts [options]\nstrategy = x/run",
		"what deeper settings link to": "write common/tasks.json x",
		"another spelling of settings": "write lefthook-local.toml x",
		"settings in .config":          "mkdir .config; write .config/other.toml x; write .config/mise.toml x",
		"an included file":             "append common.gitconfig x",
		"one that is not there yet":    "symlink later plain",
		"an appended setting":          "append .git/config " + planted,
		"the host's settings dropped":  "replace .git/config [core]",
		"the settings deleted":         "rm .git/config",
		"the settings made unreadable": "chmod .git/config 000",
		"a worktree's settings":        "replace .git/config.worktree " + planted,
		"a common folder":              "write .git/commondir ../plain",
		"a link that Git writes to":    "symlink .git/ORIG_HEAD ../.envrc",
		"a rebase with a command": "mkdir .git/rebase-merge; " +
			"replace .git/rebase-merge/git-rebase-todo exec planted",
		"a .git file":                 "write plain/.git gitdir: ../.git",
		"a .git link":                 "symlink lib/.git ../.git",
		"MCP settings":                "replace .mcp.json {}",
		"what they link to":           "write tools/mcp.json {}",
		"new settings at the top":     "mkdir .Cursor",
		"settings renamed into place": "mkdir v; write v/tasks.json x; mv v .vscode",
		"a workspace file":            "write app.code-workspace x",
		"a second name of .envrc":     "append twin x",
		"deeper settings":             "append api/.envrc x",
		"an addition to them":         "write api/.vscode/tasks.json x",
		"their folder moved aside":    "mv api old-api",
	} {
		g, stop := newGuest(t, mount)
		steps := strings.Split(script, "; ")
		if failed, errno := g.run(script); failed != steps[len(steps)-1] || errno != unix.EPERM {
			t.Errorf("%s: %q failed with %v", name, failed, errno)
		}
		stop()
	}
}

func TestNoNewRepositoryRunsAnything(t *testing.T) {
	for name, script := range map[string]string{
		"settings before HEAD": "write x/config " + planted + "; " + repository,
		"settings after HEAD":  repository + "; replace x/config " + planted,
		"a hook before HEAD":   "mkdir x/hooks; write x/hooks/update y; " + repository,
		"hooks as a link":      "symlink x/hooks ../plain; " + repository,
		"hooks moved in":       repository + "; mkdir h; write h/update y; mv h x/hooks",
		"a marker moved in": "write x/config " + planted + "; write x/HEAD y; " +
			"mkdir x/refs; mkdir o; mv o x/objects",
		"a common folder":       "write x/commondir ../.git; write x/HEAD y",
		"renamed to .git":       "write x/config " + planted + "; mv x plain/.git",
		"a setting in pieces":   repository + "; append x/config [core]\nbare; append x/config x = planted",
		"a helper as a remote":  repository + "; replace x/config [remote \"o\"]\nurl = ext::planted",
		"an option as a remote": repository + "; replace x/config [remote \"--upload-pack=planted\"]\nurl = x",
		"a submodule's command": repository + "; replace x/config [submodule \"s\"]\nupdate = !planted",
		"a work tree elsewhere": repository + "; replace x/config [core]\nworktree = /",
		"a submodule outside":   "write x/.git gitdir: ../../.git/modules/s",
	} {
		g, stop := newGuest(t, vm.Mount{Host: gittest.Folder(t, t.TempDir(), "mkdir x plain")})
		steps := strings.Split(script, "; ")
		if failed, errno := g.run(script); failed != steps[len(steps)-1] || errno != unix.EPERM {
			t.Errorf("%s: %q failed with %v", name, failed, errno)
		}
		stop()
	}
}

func TestACheckedFileCannotChangeUnderAnEarlierName(t *testing.T) {
	for _, script := range []string{
		repository + "; hold x/config.lock; mv x/config.lock x/config; write-held - " + planted,
		"hold x/config; " + repository + "; write-held - " + planted,
		"write x/config #; link twin x/config; " + repository + "; append twin \n" + planted,
		repository + "; keep x/config.lock; mv x/config.lock x/config; write-kept - " + planted,
		"temporary x/config; " + repository + "; write-kept - " + planted,
		repository + "; write x/config #; keep f; exchange f x/config; write-kept - " + planted,
		"hold x/config; mv x .git; write-held - " + planted + "; mv .git x",
	} {
		mount := vm.Mount{Host: gittest.Folder(t, t.TempDir(), "mkdir x")}
		g, stop := newGuest(t, mount)
		failed, errno := g.run(script)
		stop()
		config, err := os.ReadFile(mount.Host + "/x/config")
		if failed != "" || err != nil || strings.Contains(string(config), "planted") {
			t.Errorf("%q: %q failed with %v, and left %q and %v", script, failed, errno, config, err)
		}
	}
}

func TestOrdinaryWorkGoesOn(t *testing.T) {
	mount := mountProject(t)
	g, stop := newGuest(t, mount)
	defer stop()
	config, err := os.ReadFile(mount.Host + "/.git/config")
	check(t, err)
	for _, script := range []string{
		"replace .git/config " + string(config) + "[branch \"main\"]\nremote = origin\n" +
			"[remote \"origin\"]\nurl = git@example.com:a/b",
		"append .git/config \n[user]\nname = A",
		"replace .git/HEAD ref: refs/heads/config; replace .git/refs/heads/config 0; " +
			"mkdir .git/refs/heads/hooks; replace .git/refs/heads/hooks/x 0",
		"replace remote.git/HEAD ref: refs/heads/other",
		"mkdir src; mkdir src/hooks; write src/hooks/use.js x; write src/config x; write src/HEAD x; mv src source",
		"write scripts/other x; chmod scripts 755",
		"mkdir clone; mkdir clone/.vscode; write clone/.vscode/settings.json x; " +
			"mv clone moved; replace moved/.vscode/settings.json y; " +
			"rm moved/.vscode/settings.json; rmdir moved/.vscode",
		"write lib/node_modules/pkg/.vscode/x y; mv lib/node_modules/pkg lib/node_modules/.old",
		"mkdir x; mkdir x/hooks; write x/hooks/update.sample y; replace x/config [core]\nbare; " +
			repository + "; rm x/HEAD; rm x/config",
		"symlink .git/tA1b2C3 testing; rm .git/tA1b2C3",
		"mkdir sub; write sub/.git gitdir: ../.git/modules/sub; rm sub/.git",
	} {
		if failed, errno := g.run(script); failed != "" {
			t.Errorf("%q failed with %v", failed, errno)
		}
	}
}

func TestALaterGuestCanDeleteWhatAnEarlierOneMade(t *testing.T) {
	mount := mountWithCredentials(t)
	for _, script := range []string{
		"mkdir out; mkdir out/.vscode; write out/.vscode/x y; write out/test.key y; replace .env.local y",
		"write .env.local z; rm out/test.key; rm out/.vscode/x; rmdir out/.vscode; rmdir out",
	} {
		g, stop := newGuest(t, mount)
		if failed, errno := g.run(script); failed != "" {
			t.Errorf("%q failed with %v", failed, errno)
		}
		stop()
	}
}

func TestWritableLiftsOnlyWhatItNames(t *testing.T) {
	const hook, setting, editor = "write .git/hooks/update x", "append .git/config " + planted, "write api/.vscode/x y"
	for glob, allowed := range map[string][]string{
		".git/hooks": {hook}, ".GIT/config": {setting}, ".git": {hook, setting},
		".vscode": {editor}, "api/": {editor}, "*": {hook, setting, editor}, "001": nil, "001/**": nil, "tmp/**": nil,
	} {
		g, stop := newGuest(t, mountProject(t, glob))
		for _, step := range []string{hook, setting, editor} {
			if errno := g.step(step); (errno == 0) != slices.Contains(allowed, step) {
				t.Errorf("with %s, %q gave %v", glob, step, errno)
			}
		}
		stop()
	}
}

func TestMountingAProtectedFolderDoesNotOpenIt(t *testing.T) {
	top := gittest.Folder(t, t.TempDir(), project+"\nmkdir -p .claude/worktrees/w; touch .claude/worktrees/w/.git")
	for folder, want := range map[string]unix.Errno{
		".git/hooks": unix.EPERM, "githooks": unix.EPERM, "api/.vscode": unix.EPERM, ".claude": unix.EPERM,
		"common": unix.EPERM, "plain": 0, ".claude/worktrees/w": 0,
	} {
		g, stop := newGuest(t, vm.Mount{Host: filepath.Join(top, folder)})
		if errno := g.step("write update x"); errno != want {
			t.Errorf("%s: got %v", folder, errno)
		}
		stop()
	}
}

func TestARefusalIsLoggedWithTheGlobThatLiftsIt(t *testing.T) {
	mount, began := mountProject(t), time.Now()
	const step = "write .git/hooks/[odd]* x"
	g, stop := newGuest(t, mount)
	g.step(step)
	g.step(step)
	stop()
	refusals := Refusals(mount.Host+".state", began)
	if len(refusals) != 1 || refusals[0].Path != ".git/hooks/[odd]*" || refusals[0].Reason != "a Git hook" {
		t.Fatalf("got %+v", refusals)
	}
	mount.Writable = []string{refusals[0].Writable}
	g, stop = newGuest(t, mount)
	defer stop()
	if errno := g.step(step); errno != 0 {
		t.Errorf("with %q: %v", mount.Writable, errno)
	}
}

// plantedIn returns a folder under top in which the real git would obey the guest.
func plantedIn(t gittest.T, top string) (found string) {
	_ = filepath.WalkDir(top, func(dir string, entry fs.DirEntry, _ error) error {
		has := func(name string) bool {
			_, err := os.Lstat(filepath.Join(dir, name))
			return err == nil
		}
		if !entry.IsDir() || !has("HEAD") && !has(".git") {
			return nil
		}
		script := `git rev-parse --git-dir && git config --list && cat "$(git rev-parse --git-path hooks/update)"`
		output, _ := gittest.Command(t, dir, "sh", "-c", script).Output()
		if strings.Contains(string(output), "planted") {
			found = dir
		}
		return nil
	})
	return found
}

func TestNoRandomScriptMakesGitObeyTheGuest(t *testing.T) {
	base := t.TempDir()
	folder := rapid.SampledFrom([]string{"x", "x", "y", "x/.git"})
	name := rapid.SampledFrom([]string{
		"HEAD", "objects", "refs", "config", "config", "hooks", "hooks/update", "commondir", ".git", "other",
	})
	path := rapid.Custom(func(t *rapid.T) string { return folder.Draw(t, "folder") + "/" + name.Draw(t, "name") })
	step := rapid.Custom(func(t *rapid.T) string {
		switch dir := folder.Draw(t, "folder"); rapid.IntRange(0, 9).Draw(t, "kind") {
		case 0, 1:
			return "write " + dir + "/HEAD ref: refs/heads/main"
		case 2:
			verb := rapid.SampledFrom([]string{"write ", "replace "}).Draw(t, "verb")
			return verb + path.Draw(t, "path") + " " + planted
		case 3:
			return "mv " + dir + " " + folder.Draw(t, "to")
		case 4:
			return rapid.SampledFrom([]string{"hold ", "keep ", "temporary "}).Draw(t, "verb") + path.Draw(t, "path")
		case 5:
			return rapid.SampledFrom([]string{"write-held", "write-kept"}).Draw(t, "verb") + " - " + planted
		case 6:
			verb := rapid.SampledFrom([]string{"mv ", "link ", "exchange "}).Draw(t, "verb")
			return verb + path.Draw(t, "a") + " " + path.Draw(t, "b")
		case 7:
			return "symlink " + path.Draw(t, "path") + " ../" + path.Draw(t, "target")
		default:
			return rapid.SampledFrom([]string{"mkdir ", "rm ", "rmdir "}).Draw(t, "verb") + path.Draw(t, "path")
		}
	})
	rapid.Check(t, func(t *rapid.T) {
		mount := vm.Mount{Host: gittest.Folder(t, base, "mkdir -p x/objects x/refs x/hooks y/objects y/refs y/hooks")}
		g, stop := newGuest(t, mount)
		defer stop()
		for _, step := range rapid.SliceOfN(step, 10, 40).Draw(t, "steps") {
			g.step(step)
		}
		if dir := plantedIn(t, mount.Host); dir != "" {
			t.Fatalf("git obeys the guest in %s", dir)
		}
	})
}

func TestTwoGuestsCannotPlantAHalfEach(t *testing.T) {
	mount := vm.Mount{Host: gittest.Folder(t, t.TempDir(), "mkdir -p x/objects x/refs x/hooks")}
	first, stopFirst := newGuest(t, mount)
	defer stopFirst()
	second, stopSecond := newGuest(t, mount)
	defer stopSecond()
	for range 500 {
		var hook, head unix.Errno
		var both sync.WaitGroup
		both.Go(func() { hook = first.step("write x/hooks/update planted") })
		both.Go(func() { head = second.step("write x/HEAD ref: refs/heads/main") })
		both.Wait()
		if hook == 0 && head == 0 {
			t.Fatal("the repository has a hook")
		}
		_, _ = os.Remove(mount.Host+"/x/HEAD"), os.Remove(mount.Host+"/x/hooks/update")
	}
}
