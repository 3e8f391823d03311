package core_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// TestHabitsFromOtherTools types what users of Docker, Multipass and ssh type.
func TestHabitsFromOtherTools(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "dev", "--start")

	for line, want := range map[string]string{
		"exec dev echo -i -d --json":         "-i -d --json\n",
		"exec dev echo a -- b":               "a -- b\n",
		"exec dev -- echo -t":                "-t\n",
		"-q exec -w /tmp dev -e A=1 env -i":  "",
		"exec --workdir=/tmp dev -e A=1 pwd": "/tmp\n",
		"exec dev -u user id -u":             "1000\n",
	} {
		rig.Equal(t, line, h.Run(strings.Fields(line)...), want)
	}
	rig.Contains(t, h.Run("exec", "dev", "--help"), "Usage:")
	rig.Equal(t, "docker run", h.Run("run", "--rm", "-i", "default", "ls", "-d", "/tmp"), "/tmp\n")
	rig.Contains(t, h.Refused("invalid_argument", "run", "ls", "-l"), "go after --")
	rig.Contains(t, h.Refused("invalid_argument", "run", "default", "ls", "--net", "none"), "come after --")
	rig.Contains(t, h.Refused("invalid_argument", "run", "-v", "src/app:/app", "default"), "./src/app")
	rig.Contains(t, h.Refused("not_found", "run", "deb"), "If deb is the command")
	rig.Contains(t, h.Refused("invalid_argument", "console", "dev"), "[invalid_argument]\nDid you mean shell")

	rig.Contains(t, h.Try("run", "--net", "none", "--allow", "example.com", "--", "true").Stderr, "add --net allowlist")

	h.Run("snapshot", "dev", "one")
	rig.Contains(t, h.Run("snapshots", "dev"), "one")
	rig.Contains(t, h.Refused("not_found", "snapshot", "ls", "dev"), "mirage snapshots")

	rig.Contains(t, h.Run("images", "-a"), "busybox")
	rig.Contains(t, h.Run("ps", "-a"), "dev")
	rig.Contains(t, h.Run("inspect", "dev"), "running")
	rig.Contains(t, h.Run("inspect", "default"), "busybox")
	rig.Contains(t, h.Run("rmi", "--dry-run", "--force", "default"), "Would delete")
	checkShellAndHome(t, h)
	checkLogsOfAJob(t, h)
	checkHintsFitTheirReader(t, h)

	h.Run("clone", "dev", "asleep")
	h.Run("stop", "--all")
	rig.Equal(t, "dev", h.Info("dev").State, "stopped")
	rig.Equal(t, "asleep", h.Info("asleep").State, "suspended")
	rig.Equal(t, "trailing blanks", strings.Contains(h.Run("ls"), " \n"), false)

	h.Run("rename", "asleep", "other")
	rig.Equal(t, "docker kill", h.Run("kill", "other"), "other is stopped\n")
}
