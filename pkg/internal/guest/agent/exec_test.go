package agent_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func output(t *testing.T, guest *agentclient.Client, exec wire.Exec) (string, wire.Exit) {
	t.Helper()
	var out bytes.Buffer
	exit, err := guest.Exec(t.Context(), exec, agentclient.Stdio{Stdout: &out, Stderr: &out})
	if err != nil {
		t.Fatal(err)
	}
	return out.String(), exit
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for !holds() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// background runs a command and returns its output by lines, and a wait for its end.
func background(
	ctx context.Context, guest *agentclient.Client, exec wire.Exec, stdio agentclient.Stdio,
) (*bufio.Scanner, func() (wire.Exit, error)) {
	read, write := io.Pipe()
	stdio.Stdout = write
	var exit wire.Exit
	done := make(chan error, 1)
	go func() {
		var err error
		exit, err = guest.Exec(ctx, exec, stdio)
		_ = write.Close()
		done <- err
	}()
	return bufio.NewScanner(read), func() (wire.Exit, error) {
		_, _ = io.Copy(io.Discard, read)
		err := <-done
		return exit, err
	}
}

func expectLine(t *testing.T, lines *bufio.Scanner, want string) {
	t.Helper()
	for lines.Scan() {
		if strings.Contains(lines.Text(), want) {
			return
		}
	}
	t.Fatalf("the output ended without %q", want)
}

func TestExitCodes(t *testing.T) {
	guest, dir := agenttest.Start(t), t.TempDir()
	for name, script := range map[string]struct {
		text string
		mode os.FileMode
	}{"plain": {"", 0o644}, "orphan": {"#!/no/such\n", 0o755}, "garbage": {"\x00\x01", 0o755}} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(script.text), script.mode); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		exec   wire.Exec
		code   int
		reason string
	}{
		{wire.Exec{Command: "exit 7"}, 7, ""},
		{wire.Exec{Command: "kill -9 $$"}, 137, ""},
		{wire.Exec{Command: "sleep 60", Timeout: time.Millisecond}, 124, "timed out"},
		{wire.Exec{Argv: []string{"no-such-program"}}, 127, "no-such-program: command not found"},
		{wire.Exec{Argv: []string{""}}, 127, "not found"},
		{wire.Exec{Argv: []string{"./plain"}, Dir: dir}, 126, "not executable"},
		{wire.Exec{Argv: []string{"orphan"}, Env: []string{"PATH=" + dir}}, 127, "interpreter"},
		{wire.Exec{Argv: []string{dir + "/garbage"}}, 126, "#!"},
		{wire.Exec{Argv: []string{dir}}, 126, "is a directory"},
	} {
		if _, exit := output(t, guest, c.exec); exit.Code != c.code || !strings.Contains(exit.Reason, c.reason) {
			t.Errorf("%+v: got %+v", c.exec, exit)
		}
	}
}

func TestBadRequests(t *testing.T) {
	guest := agenttest.Start(t)
	for _, c := range []struct {
		exec wire.Exec
		code api.Code
		says string
	}{
		{wire.Exec{Command: "true", Dir: "/no/such/dir"}, api.CodeNotFound, "/no/such/dir"},
		{wire.Exec{Command: "true", Dir: os.DevNull}, api.CodeInvalidArgument, "not a directory"},
		{wire.Exec{Command: "true", User: "no-such-user"}, api.CodeNotFound, "no-such-user"},
		{wire.Exec{Command: "true", Env: []string{"=x"}}, api.CodeInvalidArgument, "KEY=VALUE"},
		{wire.Exec{Argv: []string{"echo", "a\x00b"}}, api.CodeInvalidArgument, "NUL"},
		{wire.Exec{Argv: []string{"true"}, Command: "true"}, api.CodeInvalidArgument, "not both"},
		{wire.Exec{Command: strings.Repeat("x", wire.MaxFrame)}, api.CodeLimitExceeded, "over the limit"},
	} {
		_, err := guest.Exec(t.Context(), c.exec, agentclient.Stdio{})
		if !errdefs.Is(err, c.code) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("wanted %s with %q, got %v", c.code, c.says, err)
		}
	}
}

func TestImageDefaults(t *testing.T) {
	guest, dir := agenttest.Start(t), filepath.Join(t.TempDir(), "not", "yet")
	err := guest.Setup(t.Context(), wire.Setup{
		Process: vm.Process{Dir: dir, Env: []string{"A=image", "B=image", "C=image"}},
		Env:     []string{"B=host", "C=host"},
	})
	if err != nil {
		t.Fatal(err)
	}
	got, _ := output(t, guest, wire.Exec{Command: `mkdir sub; echo "$A $B $C ${PWD##*/}"`, Env: []string{"C=call"}})
	if got != "image host call yet\n" {
		t.Errorf("got %q", got)
	}
	if got, _ := output(t, guest, wire.Exec{Command: "pwd", Dir: "sub"}); !strings.HasSuffix(got, "/yet/sub\n") {
		t.Errorf("a relative directory gave %q", got)
	}
}

func TestTerminal(t *testing.T) {
	keys, keyboard := io.Pipe()
	defer keyboard.Close()
	resize := make(chan wire.Size, 1)
	script := `trap 'stty size' WINCH; trap 'exit 3' INT; stty size </dev/tty; while :; do sleep 0.05; done`
	lines, wait := background(t.Context(), agenttest.Start(t),
		wire.Exec{Command: script, Terminal: &wire.Size{Rows: 24, Columns: 80}},
		agentclient.Stdio{Stdin: keys, Resize: resize})
	expectLine(t, lines, "24 80")
	resize <- wire.Size{Rows: 50, Columns: 132}
	expectLine(t, lines, "50 132")
	if _, err := keyboard.Write([]byte{3}); err != nil {
		t.Fatal(err)
	}
	if exit, err := wait(); exit.Code != 3 || err != nil {
		t.Fatalf("Ctrl-C gave %+v, %v", exit, err)
	}
}

func TestTerminalGetsEndOfInput(t *testing.T) {
	var out bytes.Buffer
	_, err := agenttest.Start(t).Exec(t.Context(), wire.Exec{Command: "wc -c", Terminal: &wire.Size{}},
		agentclient.Stdio{Stdin: strings.NewReader("no newline"), Stdout: &out})
	if err != nil || !strings.HasSuffix(out.String(), "10\r\n") {
		t.Fatalf("got %q, %v", &out, err)
	}
}

// endless counts what is read from it.
type endless struct{ read atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	e.read.Add(int64(len(p)))
	return len(p), nil
}

func TestSignalOvertakesInputThatNobodyReads(t *testing.T) {
	var input endless
	signals := make(chan wire.Signal, 1)
	_, wait := background(t.Context(), agenttest.Start(t), wire.Exec{Argv: []string{"sleep", "60"}},
		agentclient.Stdio{Stdin: &input, Signals: signals})
	eventually(t, "the input backs up", func() bool { return input.read.Load() > wire.InputWindow/2 })
	signals <- "SIGTERM"
	if exit, err := wait(); exit.Code != 143 || err != nil {
		t.Errorf("got %+v, %v", exit, err)
	}
	if read := input.read.Load(); read > 2*wire.InputWindow {
		t.Errorf("%d bytes of input were read for a command that took none", read)
	}
}

func TestFailedInputIsNotEndOfInput(t *testing.T) {
	fault := errors.New("bad sector")
	_, err := agenttest.Start(t).Exec(t.Context(), wire.Exec{Command: "cat"},
		agentclient.Stdio{Stdin: iotest.ErrReader(fault)})
	if !errors.Is(err, fault) {
		t.Fatalf("got %v", err)
	}
}

func TestHangingUpKills(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	lines, wait := background(ctx, agenttest.Start(t), wire.Exec{Command: "echo $$; exec yes"},
		agentclient.Stdio{Stdin: &endless{}})
	lines.Scan()
	pid, err := strconv.Atoi(lines.Text())
	if err != nil {
		t.Fatal(err)
	}
	cancel()
	if _, err := wait(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	eventually(t, "the command is gone", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestChildThatWritesOnOutlivesItsCommand(t *testing.T) {
	guest, dir := agenttest.Start(t), t.TempDir()
	const child = `until [ -e go ] || [ ! -d "$PWD" ]; do sleep 0.05; done; seq 100000 && touch done`
	got, _ := output(t, guest, wire.Exec{Dir: dir, Command: "(" + child + ") & echo hi"})
	if got != "hi\n" {
		t.Fatalf("got %q", got)
	}
	output(t, guest, wire.Exec{Dir: dir, Command: "touch go"})
	eventually(t, "the child has finished", func() bool { return syscall.Access(dir+"/done", 0) == nil })
}

func TestTheExitSaysWhetherAChildStillHeldTheOutput(t *testing.T) {
	guest, dir := agenttest.Start(t), t.TempDir()
	// The child stays until its folder is removed, at the end of the test.
	const child = `(while [ -d "$PWD" ]; do sleep 0.05; done)`
	for line, want := range map[string]bool{
		"echo hi":                                false,
		"head -c 3000000 /dev/zero":              false,
		child + " >/dev/null 2>&1 & echo hi":     false,
		child + " & echo hi":                     true,
		child + " >/dev/null & echo only stderr": true,
		child + " 2>/dev/null & exit 3":          true,
	} {
		// A child that is yet to redirect its output holds it too.
		command := strings.Replace(line, "& ", "& sleep 0.3; ", 1)
		if _, exit := output(t, guest, wire.Exec{Dir: dir, Command: command}); exit.OutputHeld != want {
			t.Errorf("%s: got %+v", line, exit)
		}
	}
}

func TestRetryNeverRunsTwice(t *testing.T) {
	guest := agenttest.Start(t)
	exec := wire.Exec{ID: "once", Dir: t.TempDir(), Command: "echo run >>log; cat log; exit 3"}
	for range 2 {
		if got, exit := output(t, guest, exec); got != "run\n" || exit.Code != 3 {
			t.Fatalf("got %q, %+v", got, exit)
		}
	}
	for range 20 {
		output(t, guest, wire.Exec{Command: "true"})
	}
	if got, exit := output(t, guest, exec); got != "" || exit.Code != 3 || exit.LostBytes != 4 {
		t.Fatalf("long after, got %q, %+v", got, exit)
	}
}

// switchboard is a client whose session can be swapped, as a supervisor's is.
type switchboard struct {
	*agentclient.Client
	session atomic.Pointer[agentclient.Session]
}

func newSwitchboard(t *testing.T, link *agentclient.Link) *switchboard {
	s := &switchboard{}
	s.Client = agentclient.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		return s.session.Load().Open(ctx)
	})
	s.connect(t, link)
	return s
}

func (s *switchboard) connect(t *testing.T, link *agentclient.Link) {
	t.Helper()
	session, err := link.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	s.session.Store(session)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestStreamsSurviveLostSessions(t *testing.T) {
	link := agentclient.NewLink(agenttest.Line(t))
	guest := newSwitchboard(t, link)
	sent := make([]byte, 24<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(sent)
	var got []byte
	const breakEvery = 3 << 20
	exit, err := guest.Exec(t.Context(), wire.Exec{Command: "cat"}, agentclient.Stdio{
		Stdin: bytes.NewReader(sent),
		Stdout: writerFunc(func(p []byte) (int, error) {
			if len(got)/breakEvery != (len(got)+len(p))/breakEvery {
				guest.connect(t, link)
			}
			got = append(got, p...)
			return len(p), nil
		}),
	})
	if err != nil || exit != (wire.Exit{}) || !bytes.Equal(got, sent) {
		t.Fatalf("got %d of %d bytes, %+v, %v", len(got), len(sent), exit, err)
	}
}

func TestCommandCarriesOnWithoutItsHost(t *testing.T) {
	t.Parallel()
	link, dir := agentclient.NewLink(agenttest.Line(t)), t.TempDir()
	first := newSwitchboard(t, link)
	const size = 10 << 20
	exec := wire.Exec{
		ID:  "orphan",
		Dir: dir,
		Command: "echo started; until [ -e go ]; do sleep 0.05; done; " +
			"head -c " + strconv.Itoa(size) + " /dev/zero; touch done",
	}
	lines, wait := background(t.Context(), first.Client, exec, agentclient.Stdio{})
	expectLine(t, lines, "started")
	fork := newSwitchboard(t, link)
	if _, err := wait(); !errdefs.Is(err, api.CodeAgentUnreachable) {
		t.Errorf("the first host got %v", err)
	}
	output(t, fork.Client, wire.Exec{Dir: dir, Command: "touch go"})
	eventually(t, "the command has finished", func() bool { return syscall.Access(dir+"/done", 0) == nil })
	got, exit := output(t, fork.Client, exec)
	if exit.Code != 0 || exit.LostBytes == 0 || int64(len(got))+exit.LostBytes != int64(len("started\n"))+size {
		t.Fatalf("got %d bytes, %+v", len(got), exit)
	}
}

func TestNewAgentDoesNotRunAnInterruptedCommand(t *testing.T) {
	old := agentclient.NewLink(agenttest.Line(t))
	guest, dir := newSwitchboard(t, old), t.TempDir()
	lines, wait := background(t.Context(), guest.Client,
		wire.Exec{Dir: dir, Command: "echo run >>log; echo started; sleep 1"}, agentclient.Stdio{})
	expectLine(t, lines, "started")
	lost := guest.session.Load()
	guest.connect(t, agentclient.NewLink(agenttest.Line(t)))
	_ = lost.Close()
	if _, err := wait(); !errdefs.Is(err, api.CodeAgentUnreachable) || !strings.Contains(err.Error(), "lost") {
		t.Errorf("got %v", err)
	}
	if log, _ := os.ReadFile(dir + "/log"); string(log) != "run\n" {
		t.Errorf("the log holds %q", log)
	}
}
