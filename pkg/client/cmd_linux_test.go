package client_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/tests/rig"
)

func exitOf(t *testing.T, err error) *client.ExitError {
	t.Helper()
	exit, ok := errors.AsType[*client.ExitError](err)
	if !ok {
		t.Fatalf("want an exit error, got %v", err)
	}
	return exit
}

// started starts a command, and returns its output.
func started(t *testing.T, cmd *client.Cmd) *bufio.Reader {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	return bufio.NewReader(stdout)
}

func readLine(t *testing.T, output *bufio.Reader) string {
	t.Helper()
	line, err := output.ReadString('\n')
	rig.Must(t, err)
	return strings.TrimSpace(line)
}

func TestCommands(t *testing.T) {
	bothWays(t, func(t *testing.T, c *client.Client) {
		vm := tempVM(t, c)
		for name, test := range map[string]func(*testing.T, *client.VM){
			"settings and any bytes": testSettings,
			"failures":               testFailures,
			"pipes":                  testPipes,
			"cancelling":             testCancelling,
			"stalled streams":        testStalledStreams,
		} {
			t.Run(name, func(t *testing.T) { test(t, vm) })
		}
	})
}

func testSettings(t *testing.T, vm *client.VM) {
	cmd := vm.Command(t.Context(), "sh", "-c", `echo "$1 $A $PWD $(id -u)"; cat`, "sh", "\xff%41")
	cmd.Env = []string{"A=\xfe="}
	cmd.Dir = "/tmp"
	cmd.User = "0"
	input := make([]byte, 1<<20)
	rand.Read(input)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.Output()
	rig.Must(t, err)
	line, rest, _ := bytes.Cut(output, []byte("\n"))
	rig.Equal(t, "settings", string(line), "\xff%41 \xfe= /tmp 0")
	rig.Equal(t, "the input came back", bytes.Equal(rest, input), true)
}

func testFailures(t *testing.T, vm *client.VM) {
	ctx := t.Context()
	cmd := vm.Command(ctx, "sh", "-c", "echo out; echo err >&2; exit 3")
	output, err := cmd.Output()
	rig.Equal(t, "output", string(output)+string(exitOf(t, err).Stderr), "out\nerr\n")
	rig.Equal(t, "error", err.Error(), "exit status 3")
	rig.Equal(t, "a second Wait", codeOf(cmd.Wait()), api.CodeInvalidArgument)
	rig.Equal(t, "a second Start", codeOf(cmd.Start()), api.CodeInvalidArgument)
	rig.Equal(t, "a late signal", errors.Is(cmd.Signal("SIGINT"), os.ErrProcessDone), true)

	rig.Equal(t, "a missing program", exitOf(t, vm.Command(ctx, "missing").Run()).ExitCode(), 127)
	rig.Equal(t, "a missing VM", codeOf(vm.Client.VM("missing").Command(ctx, "true").Start()), api.CodeNotFound)

	broken := errors.New("broken")
	cmd = vm.Command(ctx, "cat")
	cmd.Stdin = iotest.ErrReader(broken)
	rig.Equal(t, "input that fails", errors.Is(cmd.Run(), broken), true)

	reader, writer := io.Pipe()
	reader.CloseWithError(broken)
	cmd = vm.Command(ctx, "yes")
	cmd.Stdout = writer
	rig.Equal(t, "output that fails", errors.Is(cmd.Run(), broken), true)
}

func testPipes(t *testing.T, vm *client.VM) {
	cmd := vm.Command(t.Context(), "sh", "-c", "echo err >&2; cat")
	stdin, err := cmd.StdinPipe()
	rig.Must(t, err)
	stderr, err := cmd.StderrPipe()
	rig.Must(t, err)
	stdout := started(t, cmd)
	for _, line := range []string{"one", "two"} {
		_, err = io.WriteString(stdin, line+"\n")
		rig.Must(t, err)
		rig.Equal(t, "answer", readLine(t, stdout), line)
	}
	rig.Must(t, stdin.Close())
	said, err := io.ReadAll(stderr)
	rig.Must(t, err)
	rig.Equal(t, "stderr", string(said), "err\n")
	rig.Must(t, cmd.Wait())
}

func testCancelling(t *testing.T, vm *client.VM) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd := vm.Command(ctx, "sh", "-c", "echo $$; exec yes")
	pid := readLine(t, started(t, cmd))
	cancel()
	rig.Equal(t, "cancelled", errors.Is(cmd.Wait(), context.Canceled), true)
	rig.Eventually(t, "the process has gone", func() bool {
		return vm.Command(t.Context(), "sh", "-c", "kill -0 "+pid).Run() != nil
	})
}

// testStalledStreams has commands whose input and output back up, while another moves more than
// a stream's buffers hold.
func testStalledStreams(t *testing.T, vm *client.VM) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var stalled []*client.Cmd
	for range 3 {
		cmd := vm.Command(ctx, "cat", "/dev/zero")
		cmd.Stdin = rand.Reader
		started(t, cmd)
		stalled = append(stalled, cmd)
	}
	const size = 2 << 20
	cmd := vm.Command(ctx, "cat")
	cmd.Stdin = io.LimitReader(rand.Reader, size)
	output, err := cmd.Output()
	rig.Must(t, err)
	rig.Equal(t, "bytes", len(output), size)
	cancel()
	for _, cmd := range stalled {
		rig.Equal(t, "code", codeOf(cmd.Wait()), api.CodeCancelled)
	}
}
