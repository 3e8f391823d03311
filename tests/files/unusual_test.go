package files_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestUnusualCopies(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "box", "--start")
	for name, test := range map[string]func(*testing.T, *rig.Home){
		"files":            testUnusualFiles,
		"repositories":     testRepositories,
		"places elsewhere": testPlacesElsewhere,
		"quiet":            testQuiet,
	} {
		t.Run(name, func(t *testing.T) { test(t, h.In(t)) })
	}
}

// onHost runs a script in dir, apart from the user's own Git settings.
func onHost(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null",
		"EMAIL=test@example.com", "GIT_AUTHOR_NAME=Test", "GIT_COMMITTER_NAME=Test")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func testUnusualFiles(t *testing.T, h *rig.Home) {
	dir := folder(t, "sparse", "start", "new", "new")
	rig.Must(t, os.Truncate(dir+"/sparse", 100<<20))
	h.Run("cp", dir+"/sparse", "box:/sparse")
	sizes := h.Sh("box", "echo end >> /sparse; echo $(stat -c %s /sparse; du -k /sparse)")
	rig.Equal(t, "the size, and the KiB in use", sizes, fmt.Sprint(100<<20+4, " 8 /sparse"))
	h.Run("cp", "box:/sparse", dir+"/back")
	var back syscall.Stat_t
	rig.Must(t, syscall.Stat(dir+"/back", &back))
	rig.Equal(t, "the holes came back", back.Blocks < 100, true)
	rig.Equal(t, "the content", read(t, dir+"/back") == read(t, dir+"/sparse")+"end\n", true)

	for _, path := range []string{"/proc/meminfo", "/proc/kallsyms", "/sys/devices/system/cpu/online", "/proc/sys/fs"} {
		h.Run("cp", "box:"+path, dir)
	}
	rig.Contains(t, read(t, dir+"/meminfo"), "MemTotal")
	rig.Equal(t, "a large file of no size",
		digest(t, dir+"/kallsyms")+"  -", h.Sh("box", "sha256sum < /proc/kallsyms"))
	rig.Equal(t, "a file that overstates",
		read(t, dir+"/online"), h.Sh("box", "cat /sys/devices/system/cpu/online")+"\n")
	rig.Equal(t, "a file in a folder", read(t, dir+"/fs/file-max"), h.Sh("box", "cat /proc/sys/fs/file-max")+"\n")
	h.Run("cp", "box:/proc/kmsg", dir) // a read waits for the next message
	h.Refused("limit_exceeded", "cp", "box:/proc/kcore", dir)

	h.Sh("box", `mkdir /owned && cd /owned && touch single linked bound under && ln linked other &&
		chown 7:8 * && chmod 600 * && mount --bind under bound`)
	for _, name := range []string{"single", "linked", "bound"} {
		h.Run("cp", dir+"/new", "box:/owned/"+name)
	}
	replaced := h.Sh("box", "cd /owned && for f in single other under; do echo $(stat -c %u:%g $f; cat $f); done")
	rig.Equal(t, "replaced files", replaced, "7:8 new\n7:8 new\n7:8 new")
}

func testRepositories(t *testing.T, h *rig.Home) {
	dir := folder(t)
	onHost(t, dir, `git init -q repo; cd repo; printf 'build\n*.idx\n*.log\n' > .gitignore
		touch kept.log dropped.log; git add -f .gitignore kept.log;
		git commit -qm first; git gc -q; git branch build/faster`)
	h.Run("cp", dir+"/repo", "box:/git", "--gitignore")
	h.Sh("box", "mkdir -p ~/.config/git /git/build && echo '[[:upper:]]*' > ~/.config/git/ignore && "+
		"cd /git && touch build/out Private new.c")
	defer h.Sh("box", "rm -r ~/.config/git")
	rig.Equal(t, "what went in", h.Sh("box", "ls /git/*.log"), "/git/kept.log")
	listed := h.Run("file", "ls", "box", "/git", "--gitignore")
	rig.Contains(t, listed, "kept.log")
	rig.Equal(t, "a listing has what the user ignores", strings.Contains(listed, "Private"), false)

	server := h.MCP(dir)
	rig.Call[copied](server, "file_copy", `{"name":"box","direction":"out","guest_path":"/git",
		"host_path":"back","gitignore":true,"exclude":["build"]}`)
	rig.Equal(t, "what came out", names(t, dir+"/back"), ".git .gitignore kept.log new.c")
	history := onHost(t, dir+"/back", "git fsck --no-progress; git log --format=%s build/faster")
	rig.Equal(t, "its branch", history, "first\n")
}

func testPlacesElsewhere(t *testing.T, h *rig.Home) {
	dir := folder(t, "repo/f", "")
	for _, args := range [][]string{
		{"export", "box", "other-vm:/tmp/f"},
		{"cp", dir + "/repo", "box:other-vm:/tmp/f"},
		{"run", "--copy-out", "/etc:other-vm:/tmp/f", "--", "true"},
		{"run", "--copy-out", "box:/etc:" + dir, "--", "true"},
		{"run", "--mount", "other-vm:/tmp:/work", "--", "true"},
	} {
		rig.Contains(t, h.Refused("invalid_argument", args...), "./")
	}
	result := h.MCP(dir).Try("file_copy",
		`{"name":"box","direction":"out","guest_path":"/etc","host_path":"other-vm:/tmp/f"}`)
	rig.Contains(t, result.Text(), "invalid_argument", "./other-vm:/tmp/f")
	rig.Equal(t, "the host's folder", names(t, dir), "repo")
}

func testQuiet(t *testing.T, h *rig.Home) {
	dir := folder(t)
	rig.Equal(t, "a run that goes well", h.Try("run", "-q", "--", "echo out"), rig.Result{Stdout: "out\n"})
	result := h.Try("run", "-q", "--copy-out", "/missing:"+dir, "--copy-out", "/out:"+dir,
		"--", "mkdir /out; mkfifo /out/pipe")
	rig.Contains(t, result.Stderr, "/missing was not copied out", `Skipped "pipe"`)
	rig.Contains(t, h.Try("exec", "-q", "box", "--", "no-such-program", "x").Stderr, "no-such-program")
	rig.Contains(t, h.Try("exec", "-q", "box", "--timeout", "1s", "--", "sleep 60").Stderr, "mirage: ")
	rig.Contains(t, h.Try("cp", "-q", "box:/dev", dir).Stderr, `Skipped "console"`)
}
