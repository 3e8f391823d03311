package process

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

var (
	succeeded = endEvent{Exited: true, Status: "exit status 0"}
	killed    = endEvent{ExitCode: -1, Status: "signal: killed", Error: "signal: killed"}
)

// about returns a request about a process, with further members.
func about(e *events, members string) string {
	return fmt.Sprintf(`{"process":{"pid":%d}%s}`, e.pid, members)
}

func input(stream, data string) string {
	return fmt.Sprintf(`,"input":{%q:%q}`, stream, base64.StdEncoding.EncodeToString([]byte(data)))
}

func TestACommandRunsInTwoCalls(t *testing.T) {
	r := newSandboxRig(t)
	e := r.open(t.Context(), "Start", `{"stdin":false,"process":{"cmd":"/bin/bash","cwd":"/tmp",
		"envs":{"WORD":"a b"},"args":["-l","-c","cat; echo $$ $WORD $PWD; echo oops >&2; exit 3"]}}`)
	rig.Equal(t, "the end", e.wait(), endEvent{ExitCode: 3, Exited: true, Status: "exit status 3", Error: "exit status 3"})
	rig.Equal(t, "stdout", string(e.stdout), fmt.Sprintf("%d a b /tmp\n", e.pid))
	rig.Equal(t, "stderr", string(e.stderr), "oops\n")
	rig.Equal(t, "the calls", strings.Join(r.takeCalls(), " "), "vm_exec job_get")
	rig.Equal(t, "the list", r.must("List", `{}`), `{}`)
}

func TestWhatCannotStartSaysWhy(t *testing.T) {
	r := newSandboxRig(t)
	missing := r.open(t.Context(), "Start", `{"process":{"cmd":"nothing"}}`)
	rig.Equal(t, "the exit code", missing.wait().ExitCode, 127)
	rig.Contains(t, missing.end.Error, "nothing: command not found")
	rig.Contains(t, string(missing.stderr), "mirage: nothing: command not found")

	for request, says := range map[string]string{
		`{}`: "no program",
		`{"process":{"cmd":"ls","cwd":"/nowhere"}}`:                    "does not exist",
		`{"process":{"cmd":"ls","envs":{"":"x"}}}`:                     "env",
		`{"process":{"cmd":"ls"},"pty":{"size":{"cols":-1,"rows":1}}}`: "columns",
	} {
		err := r.open(t.Context(), "Start", request).failure()
		rig.Equal(t, request, connect.CodeOf(err), connect.CodeInvalidArgument)
		rig.Contains(t, err.Error(), says)
	}
}

func TestInputArrivesExactlyUntilItIsClosed(t *testing.T) {
	r := newSandboxRig(t)
	e := r.start("cat", `,"stdin":true`)
	const binary = "\x00\xff\xfe\n"
	r.takeCalls()
	r.must("SendInput", about(e, input("stdin", binary)))
	rig.Equal(t, "the calls", strings.Join(r.takeCalls(), " "), "job_input")
	r.must("SendInput", about(e, input("stdin", "")))
	start := `{"start":` + about(e, "") + `}`
	data := func(text string) string { return `{"data":{` + input("stdin", text)[1:] + `}}` }
	rig.Must(t, r.streamInput(start, data("a"), `{"keepalive":{}}`, data("b")))
	rig.Equal(t, "a stream with no start", connect.CodeOf(r.streamInput(data("c"))), connect.CodeInvalidArgument)
	e.until(func() bool { return string(e.stdout) == binary+"ab" })
	r.must("CloseStdin", about(e, ""))
	rig.Equal(t, "the end", e.wait(), succeeded)

	_, err := r.try("SendInput", about(e, input("stdin", "late")))
	rig.Equal(t, "input after the end", connect.CodeOf(err), connect.CodeNotFound)
	rig.Equal(t, "a stream after the end", connect.CodeOf(r.streamInput(start)), connect.CodeNotFound)
	_, err = r.try("SendInput", about(r.start("sleep 600", `,"stdin":false`), input("stdin", "x")))
	rig.Equal(t, "input that was not announced", connect.CodeOf(err), connect.CodeFailedPrecondition)
}

func TestSignalsByNameAndNumber(t *testing.T) {
	r := newSandboxRig(t)
	terminated := endEvent{ExitCode: -1, Status: "signal: terminated", Error: "signal: terminated"}
	for signal, want := range map[string]endEvent{
		`"SIGNAL_SIGKILL"`: killed, "9": killed, `"SIGNAL_SIGTERM"`: terminated, "15": terminated,
	} {
		e := r.start("exec sleep 600", `,"tag":"sleeper"`)
		_, err := r.try("SendSignal", about(e, `,"signal":2`))
		rig.Equal(t, "another signal", connect.CodeOf(err), connect.CodeInvalidArgument)
		r.must("SendSignal", `{"process":{"tag":"sleeper"},"signal":`+signal+`}`)
		rig.Equal(t, signal, e.wait(), want)
		_, err = r.try("SendSignal", about(e, `,"signal":`+signal))
		rig.Equal(t, "a second one", connect.CodeOf(err), connect.CodeNotFound)
	}
}

func TestATerminalOutlivesItsStreamAndItsServer(t *testing.T) {
	r := newSandboxRig(t)
	first := r.open(t.Context(), "Start", `{"pty":{"size":{"cols":90,"rows":30}},"tag":"shell",
		"process":{"cmd":"/bin/bash","args":["-i","-l"],"envs":{"TERM":"xterm-256color"}}}`)
	r.must("SendInput", about(first, input("pty", "echo $$ $TERM $PAGER $(stty size)\n")))
	says := fmt.Appendf(nil, "%d xterm-256color 30 90", first.pid)
	first.until(func() bool { return bytes.Contains(first.pty, says) })
	const listed = `{"processes":[{"config":{"cmd":"/bin/bash","args":["-i","-l"]%s},"pid":%d%s}]}`
	rig.Equal(t, "the list", r.must("List", `{}`),
		fmt.Sprintf(listed, `,"envs":{"TERM":"xterm-256color"}`, first.pid, `,"tag":"shell"`))
	first.drop()

	r.startServer()
	rig.Equal(t, "another server's list", r.must("List", `{}`), fmt.Sprintf(listed, "", first.pid, ""))
	second := r.open(t.Context(), "Connect", about(first, ""))
	rig.Equal(t, "the pid", second.pid, first.pid)
	r.must("Update", about(first, `,"pty":{"size":{"cols":120,"rows":40}}`))
	r.must("SendInput", about(first, input("pty", "stty size; exit\n")))
	rig.Equal(t, "the end", second.wait(), succeeded)
	rig.Contains(t, string(second.pty), "40 120")
	rig.Equal(t, "earlier output came again", bytes.Contains(second.pty, says), false)

	err := r.open(t.Context(), "Connect", about(first, "")).failure()
	rig.Equal(t, "connecting after the end", connect.CodeOf(err), connect.CodeNotFound)
}

func TestTheDeadlineKillsACommandWhoseStreamHasGone(t *testing.T) {
	r := newSandboxRig(t)
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	first := r.open(ctx, "Start", commandLine("sleep 600", ""))
	first.drop()
	second := r.open(t.Context(), "Connect", about(first, ""))
	rig.Equal(t, "the status", second.wait().Status, "signal: killed")
	rig.Contains(t, second.end.Error, "timed out")
	rig.Equal(t, "keepalive events came meanwhile", second.keepalives > 0, true)
}

func TestAClientThatReadsNothingHoldsUpNoCommand(t *testing.T) {
	r := newSandboxRig(t)
	const size = 20 << 20
	e := r.start(fmt.Sprintf("head -c %d /dev/zero", size), "")
	rig.Eventually(t, "the command has ended", func() bool { return r.must("List", `{}`) == `{}` })
	rig.Equal(t, "the end", e.wait(), succeeded)
	rig.Equal(t, "the output", len(e.stdout), size)
}

func TestAStreamIsCutWhenItsSandboxStopsRunning(t *testing.T) {
	r := newSandboxRig(t)
	isCut := func(e *events) {
		t.Helper()
		err := e.failure()
		if err == nil || connect.IsWireError(err) || e.end != nil {
			t.Fatalf("the stream ended in order: %v, %+v", err, e.end)
		}
	}
	first := r.start("sleep 600", "")
	r.do(api.VMPause)
	isCut(first)

	r.do(api.VMResume)
	second := r.open(t.Context(), "Connect", about(first, ""))
	rig.Equal(t, "the pid after the pause", second.pid, first.pid)
	var stopping errgroup.Group
	stopping.Go(func() error {
		_, err := op.Await(t.Context(), r.caller, api.VMStop, api.StopArgs{Name: "box"})
		return err
	})
	isCut(second)
	info := rig.Decode[api.VMSummary](t, r.do(api.VMInfo))
	rig.Equal(t, "it still ran when the stream was cut", info.State == api.StateRunning, false)
	rig.Must(t, stopping.Wait())
}
