package safety_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const (
	// project has credentials, and settings of the host's own that run programs.
	project = `git init -q -b main; mkdir api .vscode
echo old | tee code notes .npmrc .vscode/settings.json >/dev/null
git add .; git commit -qm first; echo '.env*' > .git/info/exclude
echo canary | tee .env api/.env.local >/dev/null; git config core.pager cat`
	// asGuest begins each script that uses git in a guest.
	asGuest = `set -e; export EMAIL=guest@example.com GIT_AUTHOR_NAME=Guest GIT_COMMITTER_NAME=Guest; cd /work; `
)

func TestWorkOnAProject(t *testing.T) {
	home := rig.New(t)
	home.Run("image", "import", rig.DeveloperRoot(t), "git")
	home.Run("create", "box", "--image", "git", "--cpus", "1", "--memory", "512M", "--start")

	workspaceCases(t, home)

	t.Run("git works in a mount", func(t *testing.T) {
		h, dir := home.In(t), folder(t, project)
		h.Run("set", "box", "--mount", dir+":/work")
		defer h.Run("set", "box", "--unmount", "/work")
		result := h.Try("exec", "box", "--", asGuest+`echo new > code; git commit -qam second
			git init -q --bare remote.git; git remote add origin /work/remote.git; git push -qu origin main
			git config user.name Guest; git checkout -qb config; git clone -q -b main remote.git clone
			git init -q -b main new; cd new;
			git -c protocol.file.allow=always submodule -q add -b main ../remote.git sub
			git commit -qm sub; git -C sub log --format=%s; cd ..; rm -rf clone`)
		rig.Equal(t, "the guest's work", result, rig.Result{Stdout: "second\nfirst\n"})
		onHost := sh(t, dir, "git log --format=%s origin/main; git config core.pager; git -C new/sub status -sb")
		rig.Equal(t, "the host's view", onHost, "second first cat ## main...origin/main")
	})

	t.Run("a mount takes no hook", func(t *testing.T) {
		h, dir := home.In(t), folder(t, project)
		h.Run("set", "box", "--mount", dir+":/work")
		defer h.Run("set", "box", "--unmount", "/work")
		const hook = "echo planted > .git/hooks/pre-commit"
		result := h.Try("exec", "box", "--", "cd /work; "+hook+`; git config core.fsmonitor planted;
			echo planted > .MCP.json
			echo planted > /tmp/f; mv /tmp/f .vscode/tasks.json;
			git init -q --bare b; git -C b config alias.x '!planted'`)
		rig.Equal(t, "planted files", len(filesWith(t, dir, "planted")), 0)
		rig.Contains(t, result.Stderr, `".git/hooks/pre-commit": it is a Git hook`, `"core.fsmonitor" is not one`,
			"`mirage set box --writable ", "--writable .git/hooks/pre-commit")
		written := h.Pipe(strings.NewReader("planted"), "file", "write", "box", "/work/.envrc")
		rig.Contains(t, written.Stderr, "--writable .envrc")

		h.Run("set", "box", "--writable", ".git/hooks/pre-commit")
		h.Sh("box", "cd /work; "+hook)
		rig.Equal(t, "planted files", len(filesWith(t, dir, "planted")), 1)

		writeHook := func() rig.Result {
			return h.Pipe(strings.NewReader("planted"), "file", "write", "box", "/work/.git/hooks/pre-push")
		}
		rig.Contains(t, writeHook().Stderr, "--writable .git/hooks`")
		h.Run("set", "box", "--writable", ".git/hooks")
		rig.Equal(t, "the exit status after the hint was followed", writeHook().Code, 0)
		rig.Equal(t, "planted files", len(filesWith(t, dir, "planted")), 2)
	})

	t.Run("an agent's mount hides credentials", func(t *testing.T) {
		h, dir := home.In(t), folder(t, project)
		a := newAgent(t, h, dir)
		configured := a.does("vm_configure", `{"name":"box","mounts":[".:/work"]}`)
		rig.Contains(t, configured, `\".env\", \"api/.env.local\"`)
		defer h.Run("set", "box", "--unmount", "/work")
		rig.Equal(t, "what the guest reads", h.Sh("box", asGuest+`! grep -rs canary .; git status -s; cat .npmrc
			git clone -q . clone; cat clone/.npmrc; echo own > clone/.env; cat clone/.env`), "old\nold\nown")

		sh(t, dir, "git remote add origin https://me:canary@example.com/a")
		a.isApproved("read the token in "+dir+"/.git/config", "vm_configure", `{"name":"box","mounts":[".:/work:ro"]}`)
		rig.Contains(t, h.Sh("box", "cat /work/.git/config"), "canary")
	})

	t.Run("an agent's loop needs no approval and loses nothing", func(t *testing.T) {
		h, dir := home.In(t), folder(t, project+"; git remote add origin https://me:canary@example.com/a")
		a := newAgent(t, h, dir)
		defer h.Sh("box", "rm -rf /work")
		copied := a.does("file_copy", `{"name":"box","direction":"in","host_path":"./.","guest_path":"/work"}`)
		rig.Contains(t, copied, `"path":".env"`, `"path":"api/.env.local"`, `"path":".git/config"`)
		origin := h.Sh("box", asGuest+`! grep -rs canary .; git remote get-url origin
			echo theirs | tee code notes .mcp.json >/dev/null; git add .; git commit -qm theirs`)
		rig.Equal(t, "the guest's work", origin, "https://example.com/a")
		sh(t, dir, "git commit -q --allow-empty -m mine; echo mine > notes")

		const out = `{"name":"box","direction":"out","host_path":".","guest_path":"/work/.","dry_run":%t}`
		rig.Contains(t, a.does("file_copy", out, true), `"replaced_count":2`)
		rig.Equal(t, "after a dry run", sh(t, dir, "cat code notes"), "old mine")
		rig.Contains(t, a.does("file_copy", out, false),
			`"replaced_count":2`, "git fetch ./guest-", "writable: [.mcp.json]")
		onHost := sh(t, dir, "cat code notes; git log --format=%s; test ! -e .mcp.json")
		rig.Equal(t, "after the copy", onHost, "theirs theirs mine first")

		a.does("file_copy", `{"name":"box","direction":"out","host_path":"guest.git","guest_path":"/work/.git"}`)
		fetched := sh(t, dir, "git fetch -q ./guest.git main; git log --format=%s FETCH_HEAD")
		rig.Equal(t, "the guest's commits", fetched, "theirs first")

		id := regexp.MustCompile(`/notes +(\S+) +file`).FindStringSubmatch(h.Run("ls", "--deleted"))[1]
		a.does("vm_recover", `{"name":%q}`, id)
		rig.Equal(t, "after a recovery", sh(t, dir, "cat code notes"), "theirs mine")

		a.isApproved("read "+dir+"/.env", "file_copy",
			`{"name":"box","direction":"in","host_path":".env","guest_path":"/tmp/"}`)
		a.isRefused("change .mcp.json in", "file_copy",
			`{"name":"box","direction":"out","host_path":".","guest_path":"/work/.mcp.json","writable":[".mcp.json"]}`)
		a.isRefused("read "+dir+"/.env", "vm_create", `{"name":"seeded","disk":"code","cloud_init":".env"}`)
		rig.Contains(t, a.Try("vm_export", `{"name":"box","path":".envrc"}`).Text(), "denied: ", "protected")
	})
}
