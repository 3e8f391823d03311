package core_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// These are parts of TestHabitsFromOtherTools, and use its running VM dev.

func checkShellAndHome(t *testing.T, h *rig.Home) {
	rig.Equal(t, "the default shell", h.Sh("dev", "echo $0"), "/bin/sh")
	rig.Equal(t, "another shell", h.Run("exec", "dev", "--shell", "ash", "--", "echo $0"), "ash\n")
	rig.Equal(t, "a missing shell", h.Try("exec", "dev", "--shell", "zsh", "--", "true").Code, 127)
	rig.Contains(t, h.Refused("invalid_argument", "exec", "dev", "--shell", "ash", "--", "echo", "a"), "one string")

	h.Sh("dev", "mkdir -p ~user/sub")
	rig.Equal(t, "root's home", h.Run("exec", "dev", "-w", "~", "pwd"), "/root\n")
	rig.Equal(t, "below a user's home", h.Run("exec", "dev", "-u", "user", "-w", "~/sub", "pwd"), "/home/user/sub\n")
}

func checkLogsOfAJob(t *testing.T, h *rig.Home) {
	job := strings.TrimSpace(h.Run("exec", "dev", "-d", "--", "echo from the job"))
	rig.Equal(t, "its output, followed", h.Run("logs", "-f", job), "from the job\n")
	rig.Equal(t, "its output", h.Run("logs", job), "from the job\n")
	rig.Contains(t, h.Refused("not_found", "stop", job), "`mirage job cancel "+job+"`.")
}

func checkHintsFitTheirReader(t *testing.T, h *rig.Home) {
	const hintLike = "`mirage ls` (vm_list)"
	h.Sh("dev", "mkdir '/9\u202fAM'; echo '"+hintLike+"' > /text")

	missing := h.Try("file", "read", "dev", "/9 AM/"+hintLike, "--json")
	rig.Contains(t, missing.Stderr, hintLike+" does not exist", "(it has U+202F, not U+0020)", "`mirage file ls`.\n")
	rig.Contains(t, missing.Stdout, "`mirage file ls`.\"")
	rig.Contains(t, h.Run("file", "read", "dev", "/text", "--bytes", "21", "--json"),
		hintLike, "`mirage file read --offset 21`.\"")

	badDigest := h.Refused("invalid_argument", "import", "file", "--digest", "x")
	rig.Equal(t, "a tool in "+badDigest, strings.Contains(badDigest, "vm_export"), false)

	const taken = `{"name":"dev"}`
	agent := h.MCP(t.TempDir())
	rig.Contains(t, agent.Try("vm_create", taken).Text(), "delete it with vm_delete (name: dev).")
	rig.Contains(t, agent.Try("file_read", `{"name":"dev","path":"/text","max_bytes":21}`).Text(),
		hintLike, "file_read (offset: 21).")

	const leftToAPerson = "`mirage ls`. A person can run that command."
	withoutTheToolset := h.MCP(t.TempDir(), "--toolsets", "files")
	rig.Contains(t, withoutTheToolset.Try("file_list", `{"name":"absent","path":"/"}`).Text(), leftToAPerson)
	readonly := h.MCP(t.TempDir(), "--profile", "readonly")
	rig.Contains(t, readonly.Try("vm_info", `{"name":"job-0123456789ab"}`).Text(),
		"job_get (job: job-0123456789ab)", "`mirage job cancel job-0123456789ab`. A person can run")
}
