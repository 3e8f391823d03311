package safety_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

// checkout has a linked worktree, called tree, with a submodule, a token and work in progress.
const checkout = `git init -q -b main lib; echo lib > lib/code; git -C lib add .; git -C lib commit -qm lib
git init -q -b main repo; cd repo; seq 20 > code; echo old > gone; echo '*.o' > .gitignore
git -c protocol.file.allow=always submodule -q add ../lib sub; git add .; git commit -qm first
git config user.name Person; git config user.email person@example.com
git remote add origin https://me:canary@example.com/repo
git worktree add -q ../tree; cd ../tree; git -c protocol.file.allow=always submodule -q update --init
echo canary | tee .env built.o > /dev/null; echo draft > notes`

// reviewedPatch runs the command that a request for approval gives for reading its changes.
func reviewedPatch(h *rig.Home) string {
	return h.Run("diff", regexp.MustCompile(`mirage diff (\w+)`).FindStringSubmatch(h.Run("approve"))[1])
}

// workspaceCases need the image git, which has that program.
func workspaceCases(t *testing.T, home *rig.Home) {
	t.Run("a workspace is reviewed and applied", func(t *testing.T) {
		h, dir := home.In(t), filepath.Join(folder(t, checkout), "tree")
		h.Run("create", "task", "--image", "git", "--cpus", "1", "--memory", "512M", "--workspace", dir, "--start")
		defer h.Run("rm", "--force", "task")
		rig.Equal(t, "what the guest has", h.Sh("task", `set -e; pwd; ! grep -rs canary .; git status -s
			git config user.name; git -C sub log --format=%s`), "/workspace\n?? notes\nPerson\nlib")

		h.Sh("task", `set -e; sed -i 2s/$/g/ code; git rm -q gone; git commit -qam second
			printf '\033[2J\n' > escape; echo more >> sub/code; echo planted > .mcp.json; touch new.o`)
		patch := h.Run("diff", "task")
		rig.Equal(t, "control characters in the patch", strings.ContainsRune(patch, '\033'), false)
		rig.Must(t, os.WriteFile(filepath.Join(dir, "..", "patch"), []byte(patch), 0o600))
		sh(t, dir, "git apply --check ../patch")

		h.Configure("[profiles.careful]\nextends = 'default'\nask = ['vm_apply']\n")
		a := newAgent(t, h, dir, "--profile", "careful")
		request := a.asks("gets these commits", "vm_apply", `{"name":"task","branch":"fix"}`)
		rig.Contains(t, reviewedPatch(h), "+2g", "deleted file")
		h.Run("approve", request)
		a.does("vm_apply", `{"name":"task","branch":"fix"}`)
		onHost := sh(t, dir, "git fsck --no-dangling; git log --format=%s:%an fix; git status -s")
		rig.Equal(t, "the host after --branch", onHost, "second:Person first:Host ?? .env ?? notes")

		sh(t, dir, "sed -i 19s/$/h/ code")
		applied := h.Try("apply", "task")
		rig.Contains(t, applied.Stderr, "--writable .mcp.json")
		rig.Equal(t, "the host after an apply", sh(t, dir, "grep '[gh]' code; tail -n1 sub/code; ls -A"),
			"2g 19h more .env .git .gitignore .gitmodules built.o code escape notes sub")
		rig.Contains(t, h.Run("audit", "--vm", "task"), filepath.Join(dir, "sub/code"))
		h.Run("apply", "task", "--undo")
		rig.Contains(t, h.Run("audit", "--vm", "task"), "undo")
		rig.Equal(t, "the host after an undo", sh(t, dir, "grep '[gh]' code; cat gone"), "19h old")

		h.Run("sync", "task")
		rig.Equal(t, "the guest after a sync", h.Sh("task", "grep '[gh]' code"), "2g\n19h")
		sh(t, dir, "sed -i 2s/$/h/ code")
		rig.Contains(t, h.Refused("conflict", "apply", "task"), "code: both changed it at line 2")
	})

	t.Run("a rehearsal changes nothing", func(t *testing.T) {
		h, dir := home.In(t), folder(t, "echo old > a; echo old > b")
		run := rig.JSON[api.RunResult](h, "run", "--workspace", dir, "--net", "none", "--", "rm a; echo new > b")
		rig.Equal(t, "the host", sh(t, dir, "cat a b"), "old old")
		rig.Equal(t, "changed files", run.Changes.Files, 2)
		rig.Contains(t, h.Run("diff", run.Changes.ID, "--stat"), "2 files changed")
		h.Run("apply", run.Changes.ID, "b")
		rig.Equal(t, "the host after an apply", sh(t, dir, "cat a b"), "old new")
	})

	t.Run("a sandboxed agent's apply asks about its content", func(t *testing.T) {
		h, dir := home.In(t), folder(t, "echo old > code")
		a := newAgent(t, h, t.TempDir(), "--profile", "sandbox", "--dir", dir)
		a.does("vm_create", `{"name":"boxed","workspace":".","net":"none","start":true}`)
		defer h.Run("rm", "--force", "boxed")
		write := func(word string) { a.does("file_write", `{"name":"boxed","path":"code","content":"%s\n"}`, word) }

		write("shown")
		request := a.asks("1 file changed", "vm_apply", `{"name":"boxed"}`)
		rig.Contains(t, reviewedPatch(h), "+shown")
		h.Run("approve", request)
		write("swapped")
		a.asks("1 file changed", "vm_apply", `{"name":"boxed"}`)
		rig.Equal(t, "the host", sh(t, dir, "cat code"), "old")
		write("shown")
		a.does("vm_apply", `{"name":"boxed"}`)
		rig.Equal(t, "the host after the approval", sh(t, dir, "cat code"), "shown")

		h.Run("snapshot", "boxed", "before")
		h.Sh("boxed", "echo x > /etc/installed")
		since := rig.JSON[api.DiffResult](h, "diff", "boxed", "--since", "before")
		rig.Equal(t, "files that changed on the disk", since.Summary.Files, 1)
		rig.Equal(t, "that file", since.Files[0].Path, "/etc/installed")
	})
}
