package core_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

type jobResult struct {
	Job, State, Stdout, Stderr, Next, Error string
	Running, More, Truncated, Binary        bool
	ExitCode                                *int   `json:"exit_code"`
	NextOffset                              int    `json:"next_offset"`
	StdoutBase64                            []byte `json:"stdout_base64"`
}

func TestJobs(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--start")

	t.Run("one outlives its server, takes input and is read by offset", func(t *testing.T) {
		h := h.In(t)
		first := h.MCP(t.TempDir())
		begun := rig.Call[jobResult](first, "vm_exec", `{"name":"box",
			"command":"echo once >> /runs; cat; echo done >&2; exit 3","stdin":"a\n","background":true}`)
		rig.Equal(t, "running with no exit code", begun.Running && begun.ExitCode == nil, true)
		kill(t, first.Process.Pid)

		second := h.MCP(t.TempDir())
		rig.Contains(t, second.Try("job_list", `{"running":true}`).Text(), begun.Job)
		rig.Call[jobResult](second, "job_input", `{"job":%q,"stdin":"b\n","eof":true}`, begun.Job)
		var rest jobResult
		rig.Eventually(t, "it ends", func() bool {
			rest = rig.Call[jobResult](second, "job_get", `{"job":%q,"offset":2,"wait_s":45}`, begun.Job)
			return !rest.Running
		})
		outcome := fmt.Sprint(rest.State, *rest.ExitCode, rest.Stdout, rest.Stderr, rest.NextOffset)
		rig.Equal(t, "outcome", outcome, "finished3b\ndone\n9")
		rig.Equal(t, "runs", h.Sh("box", "cat /runs"), "once")
		rig.Contains(t, second.Try("job_input", `{"job":%q,"stdin":"late"}`, begun.Job).Text(), "wrong_state")
	})
	t.Run("cut output can be fetched whole, after its VM has gone", func(t *testing.T) {
		server := h.In(t).MCP(t.TempDir())
		cut := rig.Call[jobResult](server, "vm_run", `{"command":"seq 30000 | sed s/$/é/"}`)
		rig.Equal(t, "truncated", cut.Truncated && !cut.Binary, true)
		rig.Contains(t, cut.Stdout, "1é\n2é\n", "bytes not shown", "\n30000é\n")
		rig.Contains(t, cut.Next, "job_get")
		var whole, want strings.Builder
		page := jobResult{More: true}
		for page.More {
			const arguments = `{"job":%q,"offset":%d,"max_bytes":9973}`
			page = rig.Call[jobResult](server, "job_get", arguments, cut.Job, page.NextOffset)
			whole.WriteString(page.Stdout)
		}
		for i := range 30000 {
			fmt.Fprintf(&want, "%dé\n", i+1)
		}
		rig.Equal(t, "the pages are the output", whole.String() == want.String(), true)

		binary := rig.Call[jobResult](server, "vm_exec", `{"name":"box","command":"printf 'a\\377'"}`)
		rig.Equal(t, "binary output", fmt.Sprintf("%t %x", binary.Binary, binary.StdoutBase64), "true 61ff")
	})
	t.Run("cancelling kills the command, or destroys the VM of a run", func(t *testing.T) {
		h := h.In(t)
		inBox := strings.TrimSpace(h.Run("exec", "box", "-d", "--", "sleep 601 & wait"))
		inRun := strings.TrimSpace(h.Run("run", "-d", "--", "sleep 600"))
		sleeping := func() bool { return h.Try("exec", "box", "--", "ps | grep -q '[s]leep 60[1]$'").Code == 0 }
		rig.Eventually(t, "it sleeps", sleeping)
		rig.Equal(t, "VMs", len(h.VMs()), 2)
		rig.Contains(t, h.Run("job", "cancel", inBox, inRun), inBox+": cancelled", inRun+": cancelled")
		rig.Equal(t, "VMs", len(h.VMs()), 1)
		rig.Eventually(t, "it is dead", func() bool { return !sleeping() })
	})
	t.Run("the CLI follows one and exits as it did", func(t *testing.T) {
		h := h.In(t)
		id := strings.TrimSpace(h.Run("exec", "box", "-d", "--", "read line; echo got $line; exit 5"))
		h.Run("job", "input", id, "it")
		result := h.Try("job", "get", "--follow", id)
		rig.Equal(t, "outcome", fmt.Sprint(result.Code, " ", result.Stdout), "5 got it\n")
		h.Refused("not_found", "job", "get", "job-000000000000")
	})
	t.Run("one that a revert cuts off says so", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "default", "reverted", "--start")
		defer h.Run("rm", "--force", "--purge", "reverted")
		h.Run("snapshot", "reverted")
		job := strings.TrimSpace(h.Run("exec", "reverted", "--detach", "--", "echo begun; sleep 1000"))
		rig.Eventually(t, "the command runs", func() bool {
			return strings.Contains(h.Run("job", "get", job), "begun")
		})
		h.Run("revert", "reverted")
		rig.Contains(t, h.Try("job", "get", "--follow", job).Stderr, "wrong_state")
	})
	t.Run("one whose worker is killed has failed", func(t *testing.T) {
		h := h.In(t)
		id := strings.TrimSpace(h.Run("run", "-d", "--", "sleep 600"))
		for _, p := range h.Processes() {
			if p.Program == "mirage" {
				kill(t, p.PID)
			}
		}
		rig.Eventually(t, "it has failed", func() bool {
			return rig.JSON[jobResult](h, "job", "get", id).State == "failed"
		})
		rig.Eventually(t, "its VM has gone", func() bool { return len(h.VMs()) == 1 })
	})
}

// This takes the real 50 s, most of it asleep.
func TestSlowCallBecomesAJob(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	server := h.MCP(t.TempDir())
	pending := rig.Call[jobResult](server, "vm_run", `{"command":"until test -e /go; do sleep 1; done; echo finished"}`)
	rig.Equal(t, "running with no exit code", pending.Running && pending.ExitCode == nil, true)
	server.Close()

	rig.Eventually(t, "its VM runs", func() bool { return len(h.VMs()) == 1 })
	h.Try("exec", h.VMs()[0].Name, "--", "touch /go")
	rig.Equal(t, "output", h.Run("job", "get", "--follow", pending.Job), "finished\n")
	h.AssertEmpty()
}
