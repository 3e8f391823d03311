//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func onHost(t *testing.T, dir, script string) {
	t.Helper()
	sh := exec.CommandContext(t.Context(), "sh", "-ec", script)
	sh.Dir = dir
	sh.Env = append(os.Environ(), "EMAIL=test@example.com", "GIT_AUTHOR_NAME=Test", "GIT_COMMITTER_NAME=Test")
	if output, err := sh.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// sourceTree returns a repository with one commit of small source files, 20 in each folder.
func sourceTree(t *testing.T, files int) string {
	top := t.TempDir()
	onHost(t, top, "echo '*.o' > .gitignore; touch built.o")
	for i := range files {
		path := filepath.Join(top, sourcePath(i))
		rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		rig.Must(t, os.WriteFile(path, []byte(strings.Repeat(fmt.Sprintf("int line%d;\n", i), 10+i%150)), 0o644))
	}
	onHost(t, top, "git init -q; git config gc.auto 0; git add .; git commit -qm first; git gc -q")
	return top
}

func sourcePath(i int) string { return fmt.Sprintf("package%d/part%d/file%d.c", i/400, i/20, i) }

// editTen returns a script that changes ten files, from the given one on.
func editTen(first int) string {
	var script strings.Builder
	for i := range 10 {
		fmt.Fprintf(&script, "echo more >> %s\n", sourcePath(first+i*1000))
	}
	return script.String()
}

func TestWorkspace(t *testing.T) {
	h := rig.New(t)
	h.Run("image", "import", rig.DeveloperRoot(t), "git")
	t.Run("speed", func(t *testing.T) { benchWorkspaceSpeed(t, h.In(t)) })
	t.Run("memory", func(t *testing.T) { benchWorkspaceMemory(t, h.In(t)) })
}

func benchWorkspaceSpeed(t *testing.T, h *rig.Home) {
	dir := sourceTree(t, 20_000)
	h.Run("create", "task", "--image", "git", "--workspace", dir, "--start")
	// Git first reads every file, since its index has the host's inodes.
	h.Sh("task", "git status; sleep 1; git status; sync")
	var status, diff, apply, sync samples
	for round := range 9 {
		h.Sh("task", editTen(2*round))
		// The agent times the command, so this leaves out the way there and back.
		inGuest := rig.JSON[api.CommandResult](h, "exec", "task", "--", "git", "status")
		status = append(status, time.Duration(inGuest.DurationMS)*time.Millisecond)
		diff = append(diff, timed(func() { h.Run("diff", "task") }))
		apply = append(apply, timed(func() { rig.Contains(t, h.Run("apply", "task"), "10 files changed") }))
		onHost(t, dir, editTen(2*round+1))
		sync = append(sync, timed(func() { rig.Contains(t, h.Run("sync", "task"), "10 files changed") }))
		h.Sh("task", "git add -u")
	}
	h.Run("rm", "--force", "--purge", "task")
	const baseline = "`git status` in the guest"
	within(t, "`mirage diff`, 10 of 20,000 files changed", diff, baseline, status, 2, "twice that")
	within(t, "`mirage apply` of those", apply, baseline, status, 2, "twice that")
	within(t, "`mirage sync` of 10 others", sync, baseline, status, 2, "twice that")

	// The image is booted once beforehand, so that the first run pays only for its workspace.
	h.Run("run", "git", "--", "true")
	var first, second samples
	for round := range 3 {
		// Another glob makes it another workspace.
		run := func() { h.Run("run", "git", "--workspace", dir, "--exclude", fmt.Sprint("none", round), "--", "true") }
		first = append(first, timed(run))
		onHost(t, dir, editTen(100+round))
		second = append(second, timed(run))
	}
	within(t, "A second `run --workspace`, after 10 files changed", second, "the first", first, 0.2, "a fifth")
}

func benchWorkspaceMemory(t *testing.T, h *rig.Home) {
	dir := sourceTree(t, 200_000)
	var figures []string
	var mostKB int64
	measure := func(args ...string) {
		command := h.Command(args...)
		output, err := command.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, output)
		}
		peakKB := command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
		figures = append(figures, fmt.Sprintf("%s %d MiB", args[0], peakKB>>10))
		mostKB = max(mostKB, peakKB)
	}
	measure("create", "large", "--image", "git", "--workspace", dir, "--start")
	h.Sh("large", editTen(0)+"echo new > new.c")
	measure("diff", "large")
	measure("apply", "large")
	onHost(t, dir, editTen(1)+"echo new > other.c; git add .; git commit -qm second")
	measure("sync", "large")

	agentKB, err := strconv.ParseInt(h.Sh("large", "awk '/VmHWM/ {print $2}' /proc/$PPID/status"), 10, 64)
	rig.Must(t, err)
	report(t, row{
		Measure: "Peak resident memory with 200,000 files",
		Figure:  fmt.Sprintf("%s, the agent %d MiB", strings.Join(figures, ", "), agentKB>>10),
		Target:  "< 200 MiB each",
		Met:     max(mostKB, agentKB) < 200<<10,
	})
}
