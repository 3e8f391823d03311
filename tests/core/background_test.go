package core_test

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// backgroundJob is a command that runs in the background of a VM.
type backgroundJob struct {
	t  *testing.T
	h  *rig.Home
	id string
}

func background(t *testing.T, h *rig.Home, line string) backgroundJob {
	t.Helper()
	id := strings.TrimSpace(h.Run("exec", "box", "-d", "--", line))
	return backgroundJob{t: t, h: h, id: id}
}

type jobStatus struct {
	Name, State, Waiting, Error string
	Notices                     []string
}

func (j backgroundJob) status() jobStatus { return rig.JSON[jobStatus](j.h, "job", "get", j.id) }

// expect checks the job's state, followed by what it waits for.
func (j backgroundJob) expect(want string) {
	j.t.Helper()
	status := j.status()
	rig.Equal(j.t, "the state of "+j.id+" "+status.Error, strings.TrimSpace(status.State+" "+status.Waiting), want)
}

func (j backgroundJob) awaitOutput(want string) {
	j.t.Helper()
	rig.Eventually(j.t, fmt.Sprintf("the output is %q", want), func() bool {
		got := j.h.Run("job", "get", j.id)
		if !strings.HasPrefix(want, got) {
			j.t.Fatalf("the output is %q, want %q", got, want)
		}
		return got == want
	})
}

// runs reports whether a VM has a process with exactly this command line.
func runs(h *rig.Home, name, commandLine string) bool {
	return strings.Contains(h.Sh(name, "ps -o args")+"\n", "\n"+commandLine+"\n")
}

// signalWorkers signals every front of the home that is left when no command is under way.
func signalWorkers(t *testing.T, h *rig.Home, signal syscall.Signal) {
	t.Helper()
	found := false
	for _, p := range h.Processes() {
		if p.Program == "mirage" && syscall.Kill(p.PID, signal) == nil {
			found = true
		}
	}
	rig.Equal(t, "a worker was found", found, true)
}

// counter numbers the lines that it is sent.
const counter = `n=0; while read line; do n=$((n+1)); echo $n $line; done`

func TestAJobOutlivesItsWorkerAndWaitsWithItsVM(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--start")
	numbers := background(t, h, `i=0; until [ -e /enough ]; do i=$((i+1)); echo $i; usleep 2000; done; echo end $i`)
	echo := background(t, h, counter+"; exit 3")
	sleeper := background(t, h, "sleep 701 & wait")
	h.Run("job", "input", echo.id, "before")
	signalWorkers(t, h, syscall.SIGKILL)

	h.Run("pause", "box")
	echo.expect("running paused")
	h.Run("job", "input", echo.id, "paused")
	h.Run("suspend", "box")
	h.Run("job", "input", echo.id, "suspended")
	h.Run("job", "get", echo.id, "--wait", "1s")
	echo.expect("running suspended")
	h.AwaitQuiet()

	rig.Contains(t, h.Run("job", "cancel", sleeper.id), "cancelled")
	rig.Equal(t, "the VM after a cancel", h.Info("box").State, "suspended")
	h.Run("set", "box", "--name", "renamed")
	rig.Equal(t, "the job's VM", echo.status().Name, "renamed")
	h.Run("rm", "renamed")
	rig.Contains(t, echo.status().Error, "was deleted")
	h.Run("recover", "renamed")
	h.Run("job", "input", echo.id, "last", "--eof")

	h.Sh("renamed", "touch /enough")
	rig.Equal(t, "the cancelled command runs", runs(h, "renamed", "sleep 701"), false)
	followed := h.Try("job", "get", "--follow", echo.id)
	rig.Equal(t, "what was echoed", followed.Stdout, "1 before\n2 paused\n3 suspended\n4 last\n")
	rig.Equal(t, "exit status", followed.Code, 3)
	lines := strings.Split(strings.TrimSpace(h.Run("job", "get", "--follow", numbers.id)), "\n")
	count := len(lines) - 1
	for i, line := range lines[:count] {
		if line != strconv.Itoa(i+1) {
			t.Fatalf("line %d is %q", i+1, line)
		}
	}
	rig.Equal(t, "the last line", lines[count], "end "+strconv.Itoa(count))
}

func TestJobsGoBackWithARevert(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--start")
	server := background(t, h, counter)
	sleeper := background(t, h, "exec sleep 702")
	h.Run("job", "input", server.id, "a")
	server.awaitOutput("1 a\n")
	h.Run("snapshot", "box", "serving")
	h.Run("job", "input", server.id, "b", "--eof")
	rig.Equal(t, "output", h.Run("job", "get", "--follow", server.id), "1 a\n2 b\n")
	later := background(t, h, "exec sleep 703")

	dryRun := h.Run("revert", "box", "--dry-run")
	rig.Contains(t, dryRun, "That state is from", "Would end "+later.id+"\n", "Would bring back "+server.id+"\n")
	later.expect("running")

	// The input that came after the snapshot, and its end, are taken back too.
	h.Run("revert", "box")
	server.expect("running")
	later.expect("failed")
	rig.Contains(t, later.status().Error, "reverted to serving", "--undo")
	h.Run("job", "input", server.id, "c")
	server.awaitOutput("1 a\n2 b\n2 c\n")
	rig.Contains(t, strings.Join(server.status().Notices, " "), "from offset 8")

	h.Run("revert", "box", "--undo")
	server.expect("finished")
	later.expect("running")
	h.Run("job", "cancel", later.id)
	rig.Equal(t, "the cancelled command runs", runs(h, "box", "sleep 703"), false)

	// The end of the process in a clone is not the end of the job.
	h.Run("clone", "box", "copy", "--start")
	h.Sh("copy", "killall sleep")
	h.Run("rm", "--force", "--purge", "copy")
	sleeper.expect("running")

	h.Run("stop", "box", "--force")
	sleeper.expect("failed")
	h.Run("start", "box", "--restore")
	sleeper.expect("running")
	later.expect("cancelled")
	h.Run("job", "cancel", sleeper.id)
	rig.Equal(t, "the cancelled command runs", runs(h, "box", "sleep 702"), false)

	h.Run("revert", "box", "--purge")
	sleeper.expect("running")
	rig.Equal(t, "the restored command runs", runs(h, "box", "sleep 702"), true)
}

func TestAFrozenWorkerHoldsNothingUp(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--start")
	server := h.MCP(t.TempDir())
	inBox := rig.Call[jobResult](server, "vm_exec", `{"name":"box","command":%q,"background":true}`, counter).Job
	inRun := rig.Call[jobResult](server, "vm_run", `{"command":"sleep 704","background":true}`).Job
	frozen := 0
	for _, p := range h.Processes() {
		if p.Program == "mirage" && p.Parent == server.Process.Pid {
			rig.Freeze(t, p.PID)
			frozen++
		}
	}
	rig.Equal(t, "frozen workers", frozen, 1)

	rig.Contains(t, server.Try("vm_list", `{}`).Text(), "unavailable", "has not answered")
	rig.Call[jobResult](server, "job_input", `{"job":%q,"stdin":"heard\n"}`, inBox)
	backgroundJob{t: t, h: h, id: inBox}.awaitOutput("1 heard\n")
	for _, id := range []string{inBox, inRun} {
		rig.Equal(t, "state", rig.Call[jobResult](server, "job_cancel", `{"job":%q}`, id).State, "cancelled")
	}
	rig.Eventually(t, "the VM of the run has gone", func() bool { return len(h.VMs()) == 1 })
}
