package mounts_test

import (
	"bufio"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// process is a running probe. See ./probe for its calls.
type process struct {
	t *testing.T
	// place says where it runs, for messages.
	place string
	// pipes is the folder through which a probe in a guest is reached.
	pipes string
	// ask makes calls, and returns an answer for each.
	ask func(calls ...string) []string
	// end makes the call exit or kill, and waits until the process is gone.
	end func(call string)
}

func (b box) hostProcess() process {
	cmd := exec.CommandContext(b.t.Context(), b.hostProbe, b.host)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	rig.Must(b.t, err)
	output, err := cmd.StdoutPipe()
	rig.Must(b.t, err)
	rig.Must(b.t, cmd.Start())
	b.t.Cleanup(func() { _ = cmd.Wait() })
	lines := bufio.NewReader(output)

	p := process{t: b.t, place: "on the host"}
	p.ask = func(calls ...string) (answers []string) {
		for _, call := range calls {
			_, err := fmt.Fprintln(input, call)
			rig.Must(b.t, err)
			answer, err := lines.ReadString('\n')
			rig.Must(b.t, err)
			answers = append(answers, strings.TrimSuffix(answer, "\n"))
		}
		return answers
	}
	p.end = func(call string) {
		_, err := fmt.Fprintln(input, call)
		rig.Must(b.t, err)
		_ = cmd.Wait()
	}
	return p
}

var guestProcesses atomic.Int32

// guestProcess starts a probe that talks through named pipes. So it lives on in a saved memory,
// and each ask is a command of its own, which must see all that the host has changed.
func (b box) guestProcess() process {
	b.t.Helper()
	pipes := fmt.Sprint("/pipes/", guestProcesses.Add(1))
	b.h.Sh(b.vm, fmt.Sprintf(`mkdir -p %[1]s %[2]s && cd %[1]s && mkfifo calls answers || exit
		%[3]s %[2]s <>calls 1<>answers 2>&1 &
		echo $! > pid`, pipes, b.guest, guestProbe))
	// Opened for reading too, the pipe does not block if the probe has ended already.
	b.t.Cleanup(func() { b.h.Try("exec", b.vm, "-w", pipes, "--", "echo exit 1<>calls") })
	return b.attach(pipes)
}

// attach returns the probe that has its pipes in this folder of the guest.
func (b box) attach(pipes string) process {
	shell := func(script string, args ...string) string {
		b.t.Helper()
		command := []string{"exec", b.vm, "-w", pipes, "--timeout", "3m", "--", "sh", "-c", script, "sh"}
		return strings.TrimSuffix(b.h.Run(append(command, args...)...), "\n")
	}
	p := process{t: b.t, place: "in " + b.guest, pipes: pipes}
	p.ask = func(calls ...string) []string {
		b.t.Helper()
		return strings.Split(shell(`printf '%s\n' "$@" > calls; exec head -n $# answers`, calls...), "\n")
	}
	p.end = func(call string) {
		b.t.Helper()
		shell(`echo $1 > calls; read -r pid < pid; while test -e /proc/$pid; do sleep 0.01; done`, call)
	}
	return p
}

// diskProcess starts a probe in a new folder of the guest's own disk.
func (b box) diskProcess() process {
	b.t.Helper()
	b.guest = "/disk" + b.guest
	return b.guestProcess()
}

// parseScript reads calls, one to a line or with " | " between them. A call must answer "ok",
// unless "=>" and another answer follow it.
func parseScript(script string) (calls, answers []string) {
	for line := range strings.Lines(strings.ReplaceAll(script, " | ", "\n")) {
		call, answer, _ := strings.Cut(line, "=>")
		call = strings.TrimSpace(call)
		if call != "" {
			calls = append(calls, call)
			answers = append(answers, cmp.Or(strings.TrimSpace(answer), "ok"))
		}
	}
	return calls, answers
}

// do runs a script, and ends the test after it if any answer was wrong.
func (p process) do(script string) {
	p.t.Helper()
	calls, wanted := parseScript(script)
	p.expect(calls, wanted)
}

func (p process) expect(calls, wanted []string) {
	p.t.Helper()
	var wrong []string
	for i, got := range p.ask(calls...) {
		if got != wanted[i] {
			wrong = append(wrong, fmt.Sprintf("%s\n\tgot  %s\n\twant %s", calls[i], got, wanted[i]))
		}
	}
	if len(wrong) > 0 {
		p.t.Fatalf("%s:\n%s", p.place, strings.Join(wrong, "\n"))
	}
}

// likeADisk runs a script on the guest's disk, which shows that it is right, and then in the mount.
func (b box) likeADisk(script string) {
	b.t.Helper()
	b.diskProcess().do(script)
	b.guestProcess().do(script)
}
