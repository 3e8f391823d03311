// Package compat_test builds each earlier release from the repository's history,
// has it fill a state directory and leave a VM running, and then uses all of that
// with today's programs. To add a release, commit a new file in releases/.
package compat_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestEarlierReleases(t *testing.T) {
	markers := rig.Glob(t, "releases/*")
	rig.Equal(t, "there are releases", len(markers) > 0, true)
	for _, marker := range markers {
		t.Run(filepath.Base(marker), func(t *testing.T) {
			h := rig.New(t)
			job := fill(t, h, build(t, marker))
			use(t, h, job)
		})
	}
}

func build(t *testing.T, marker string) (mirage string) {
	dir := t.TempDir()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec",
		`commit=$(git log -1 --format=%H -- "$1"); git -C ../.. archive "$commit" | tar -x -C "$2"; make -C "$2" native VERSION=earlier`, "sh", marker, dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return dir + "/bin/mirage"
}

// fill uses only what the first release could do.
func fill(t *testing.T, h *rig.Home, mirage string) (job string) {
	old := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), mirage, append([]string{"--quiet"}, args...)...)
		cmd.Env, cmd.Stdin, cmd.Stderr = h.Environ(), strings.NewReader("a secret value\n"), os.Stderr
		output, err := cmd.Output()
		rig.Must(t, err)
		return strings.TrimSpace(string(output))
	}
	old("config", "set", "trash_retention", "30d")
	old("secret", "set", "TOKEN", "--host", "api.example.com")
	old("create", "running", "--memory", "256M", "--ttl", "1d", "--start")
	old("exec", "running", "--", "echo disk > /file; echo memory > /run/file")
	old("snapshot", "running", "warm")
	for _, name := range []string{"suspended", "stopped", "deleted"} {
		old("clone", "running@warm", name)
	}
	old("stop", "stopped")
	old("snapshot", "stopped", "cold")
	old("image", "commit", "stopped", "prepared")
	old("rm", "deleted")
	return old("exec", "running", "--detach", "--", "cat")
}

func use(t *testing.T, h *rig.Home, job string) {
	rig.Equal(t, "VMs", h.Run("ls", "-q"), "running\nstopped\nsuspended\n")
	rig.Contains(t, h.Run("config", "get", "trash_retention"), "30d")
	rig.Contains(t, h.Run("secret", "ls"), "TOKEN", "api.example.com")
	rig.Contains(t, h.Run("audit"), "vm_snapshot")
	rig.Contains(t, h.Run("logs", "running"), `"version":"earlier"`)

	// The worker, the supervisor and the agent are all the earlier release's.
	h.Run("job", "input", job, "across releases", "--eof")
	rig.Equal(t, "the job's output", h.Run("job", "get", "--follow", job), "across releases\n")
	h.Run("cp", "running:/file", t.TempDir())
	h.Run("snapshot", "running")
	h.Run("recover", "deleted")
	for _, name := range []string{"running", "suspended", "deleted"} {
		rig.Equal(t, name, h.Sh(name, "cat /file /run/file"), "disk\nmemory")
	}
	h.Run("revert", "running", "warm")
	rig.Equal(t, "after a revert", h.Sh("running", "cat /file /run/file"), "disk\nmemory")
	for _, source := range []string{"stopped@cold", "prepared"} {
		rig.Equal(t, source, h.Run("run", source, "--cold", "--", "cat /file"), "disk\n")
	}
}
