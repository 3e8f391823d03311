package compat_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// The VM runs under the release's supervisor for the first move, and under today's for the second.
func TestAHomeIsCopiedAndMovedWhileAVMRuns(t *testing.T) {
	parent, err := os.MkdirTemp("", "m") //nolint:usetesting // a short path keeps the sockets in the home
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, os.RemoveAll(parent)) })
	first := rig.At(t, filepath.Join(parent, "first"))
	old := releases[0].in(t, first)
	old.Run("create", "box", "--memory", "256M", "--start")
	old.Sh("box", "echo first > /word; sync")
	old.Run("alias", "set", "word", "box", "--", "cat /word")

	copied := rig.At(t, filepath.Join(parent, "copy"))
	_, err = run(t.Context(), "cp", "-a", first.Dir+"/.", copied.Dir)
	rig.Must(t, err)
	copied.Run("start", "box")
	copied.Sh("box", "echo copy > /word")
	rig.Equal(t, "the copy's alias", runAlias(t, copied, "word"), "copy\n")
	copied.Run("rm", "box", "--force", "--purge")
	rig.Equal(t, "the original", first.Sh("box", "cat /word"), "first")

	second := move(t, first, filepath.Join(parent, "second"))
	rig.Equal(t, "the alias after a move", runAlias(t, second, "word"), "first\n")
	second.Run("restart", "box")
	job := strings.TrimSpace(second.Run("exec", "box", "--detach", "--",
		"until [ -e /run/go ]; do sleep 0.1; done; echo done"))

	third := move(t, second, filepath.Join(parent, strings.Repeat("third", 20)))
	rig.Equal(t, "the alias after another", runAlias(t, third, "word"), "first\n")
	third.Sh("box", "touch /run/go")
	rig.Equal(t, "a job from before the move", third.Run("job", "get", "--follow", job), "done\n")
	third.Sh("box", "echo saved | tee /word > /run/word")
	third.Run("snapshot", "box", "moved")
	third.Sh("box", "echo later > /word")
	third.Run("revert", "box", "moved")
	rig.Equal(t, "the snapshot", third.Sh("box", "cat /word /run/word"), "saved\nsaved")
	third.Run("revert", "box", "--undo")
	rig.Equal(t, "the state after it", third.Sh("box", "cat /word"), "later")

	third.Run("rm", "box", "--force", "--purge")
	third.Run("prune")
	rig.Equal(t, "folders that are left", len(rig.Glob(t, filepath.Join(parent, "*"))), 2)
}

func move(t *testing.T, from *rig.Home, dir string) *rig.Home {
	to := rig.At(t, dir)
	rig.Must(t, os.RemoveAll(dir))
	rig.Must(t, os.Rename(from.Dir, dir))
	return to
}

// runAlias gives the script no hint of its home.
func runAlias(t *testing.T, h *rig.Home, name string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), h.Path("bin", name))
	cmd.Env = append(h.Environ(), "MIRAGE_HOME="+t.TempDir())
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("the alias %s: %v: %s", name, err, output)
	}
	return string(output)
}
