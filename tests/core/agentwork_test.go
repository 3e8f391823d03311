package core_test

import (
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestAnAgentWorksInFewCallsAndAPersonSeesWhatItDid(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	project, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	agent := h.MCP(project)
	rig.Call[struct{}](agent, "vm_create", `{"name":"dev","start":true,"idle_s":900}`)
	script := "printf 'a = 1\\n\\tport = 80\\n' > /f 2>&1 # " + strings.Repeat("long ", 1000) + "\x1b[2J\nexit 3"
	encoded, err := json.Marshal(script)
	rig.Must(t, err)
	rig.Call[struct{}](agent, "vm_exec", `{"name":"dev","command":%s}`, encoded)

	const edits = `{"name":"dev","path":"/f","edits":[{"old_text":"a = 1","new_text":"a = 2"},` +
		`{"old_text":%q,"new_text":"port = 81"}]}`
	missed := agent.Try("file_edit", edits, "  port = 80").Text()
	rig.Contains(t, missed, "edit 2 of 2", `Line 2 has "\tport = 80"`, "only white space")
	rig.Call[struct{}](agent, "file_edit", edits, "\tport = 80")
	rig.Equal(t, "edits", h.Run("file", "edit", "dev", "/f", "a = 2", "a = 3", "81", "82"),
		"/f:1: 1 replacement\n/f:2: 1 replacement\n")
	read := rig.Call[api.FileReadResult](agent, "file_read", `{"name":"dev","paths":["/none","/f"]}`)
	rig.Contains(t, read.Files[0].Error, "not_found")
	rig.Equal(t, "the file", read.Files[1].Content, "a = 3\nport = 82\n")
	printed := h.Try("file", "read", "dev", "/none", "/f")
	rig.Equal(t, "the status", printed.Code, 1)
	rig.Contains(t, printed.Stdout, "==> /f <==\na = 3\n")
	rig.Call[struct{}](agent, "file_copy", `{"name":"dev","direction":"out","guest_path":"/f","host_path":"out/"}`)

	job := rig.Call[api.Pending](agent, "vm_exec",
		`{"name":"dev","argv":["sh","-c","echo up on 80 >&2; read x; exit 7"],"background":true}`).Job
	waited := rig.Call[api.JobGetResult](agent, "job_get", `{"job":%q,"wait_for":"on \\d+$"}`, job)
	rig.Equal(t, "the line of a running job", fmt.Sprint(waited.MatchedLine, waited.Running), "up on 80true")
	h.Run("job", "get", job, "--wait-for", "^up")
	// The job's worker stops following it here.
	h.Run("suspend", "dev")
	h.Run("start", "dev")
	h.Run("job", "input", job, "go")
	rig.Equal(t, "a wait for no such line", h.Try("job", "get", job, "--wait-for", "never").Code, 1)

	port := rig.JSON[api.ForwardResult](h, "forward", "dev", "80").HostPort
	rig.Call[struct{}](agent, "vm_clone", `{"source":"dev","name":"try","count":3}`)
	h.Sh("try-2", "echo best > /f")
	h.Refused("wrong_state", "rm", "dev", "--replace-with", "try-2")
	h.Run("rm", "--force", "dev", "--replace-with", "try-2")
	rig.Equal(t, "the replacement", h.Sh("dev", "cat /f; hostname"), "best\ndev")
	forwarded, err := new(net.Dialer).DialContext(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port))
	rig.Must(t, err)
	rig.Must(t, forwarded.Close())
	rig.Contains(t, h.Run("info", "dev"), "15m0s", "agent stdio (rig, profile default)", project)
	rig.Contains(t, h.Run("ls"), "agent stdio (rig, profile default)", project)

	run := rig.JSON[api.RunResult](h, "run", "--", "true").Name
	rig.Contains(t, h.Run("audit", "--vm", run), "vm_run", "exit 0")
	h.Refused("invalid_argument", "rm", "")
	rig.Contains(t, h.Run("rm", "try-*"), "Deleted try-1", "Deleted try-3")
	h.Refused("not_found", "rm", "try-*")
	h.Run("rm", "--all", "--force")
	h.Run("rm", "--all")

	trail := h.Try("audit", "--vm", "dev")
	rig.Contains(t, trail.Stderr, "2 VMs have been called dev")
	changes, reads, _ := strings.Cut(trail.Stdout, "\nReads\n")
	rig.Contains(t, changes,
		strings.NewReplacer("\x1b", `\x1b`, "\n", "\n    | ").Replace(script), "exit 3  ",
		"exit 7  ", "sh -c 'echo up on 80 >&2; read x; exit 7'",
		"\n    wrote "+project+"/out/f\n", "echo best > /f")
	rig.Contains(t, reads, "file_read", "job_get")
	rig.Equal(t, "a read or a file's text is among the changes",
		strings.Contains(changes, "file_read") || strings.Contains(changes, "Line 2"), false)
}
