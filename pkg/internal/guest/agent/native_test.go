//go:build mac

package agent_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

// harmless keeps a Machine from changing the clock, the name or the power of the host
// that the test runs on.
type harmless struct{ agent.Machine }

func (harmless) Setup(wire.Setup) ([]string, error) { return nil, nil }
func (harmless) Shutdown() error                    { return errors.ErrUnsupported }

// startNativeAgent serves this system's agent on a socket that only root can reach.
func startNativeAgent(t *testing.T) *agentclient.Client {
	if os.Geteuid() != 0 {
		t.Fatal("the agent runs as root: use `make test-mac-no-vms`, or `go test -exec sudo`")
	}
	// The path of t.TempDir can be too long for a socket.
	dir, err := os.MkdirTemp("/tmp", "mirage-agent-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })

	server := agent.New(harmless{nativeMachine()})
	go func() { _ = server.Serve(listener, func(net.Conn) agent.Peer { return agent.Owner }) }()
	line := wire.Line{Vsock: func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	session, err := agentclient.NewLink(line).Connect(t.Context())
	rig.Must(t, err)
	return agentclient.New(session.Open)
}

// TestNativeAgent runs the agent of a macOS guest on the Mac itself, which needs no VM.
// Only its vsock and its set-up of the system are left out.
func TestNativeAgent(t *testing.T) {
	guest := startNativeAgent(t)
	printed := func(t *testing.T, exec wire.Exec) string {
		t.Helper()
		text, exit := output(t, guest, exec)
		rig.Equal(t, "the status, after "+text, exit.Code, 0)
		return strings.TrimSpace(text)
	}

	t.Run("exit statuses", func(t *testing.T) {
		for command, want := range map[string]int{"exit 7": 7, "kill -9 $$": 137, "no-such-program": 127} {
			_, exit := output(t, guest, wire.Exec{Command: command})
			rig.Equal(t, command, exit.Code, want)
		}
	})

	t.Run("users", func(t *testing.T) {
		rig.Equal(t, "the default", printed(t, wire.Exec{Command: "id -un"}), "root")
		rig.Equal(t, "by name", printed(t, wire.Exec{Command: "id -un", User: "daemon", Dir: "/"}), "daemon")
		byNumber := wire.Exec{Command: "id -u; id -g", User: "4711:4712", Dir: "/"}
		rig.Equal(t, "by number", printed(t, byNumber), "4711\n4712")
		_, err := guest.Exec(t.Context(), wire.Exec{Command: "true", User: "no-such-user"}, agentclient.Stdio{})
		rig.Equal(t, "an unknown user is not found", errdefs.Is(err, api.CodeNotFound), true)
	})

	t.Run("a terminal", func(t *testing.T) {
		size := printed(t, wire.Exec{Command: "stty size", Terminal: &wire.Size{Rows: 31, Columns: 97}})
		rig.Contains(t, size, "31 97")
	})

	t.Run("streams", func(t *testing.T) {
		noise := make([]byte, 16<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		var back bytes.Buffer
		_, err := guest.Exec(t.Context(), wire.Exec{Argv: []string{"cat"}},
			agentclient.Stdio{Stdin: bytes.NewReader(noise), Stdout: &back})
		rig.Must(t, err)
		rig.Equal(t, "all came back", bytes.Equal(back.Bytes(), noise), true)
	})

	t.Run("a time-out ends the children too", func(t *testing.T) {
		text, exit := output(t, guest, wire.Exec{Command: "sleep 600 & echo $!; wait", Timeout: 3 * time.Second})
		rig.Equal(t, "it timed out", exit.TimedOut, true)
		child, err := strconv.Atoi(strings.TrimSpace(text))
		rig.Must(t, err)
		eventually(t, "the child has gone", func() bool { return syscall.Kill(child, 0) != nil })
	})

	t.Run("files", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "new folder", "note")
		_, err := guest.WriteFile(t.Context(), wire.WriteFile{Path: path}, strings.NewReader("written"))
		rig.Must(t, err)
		rig.Equal(t, "what cat reads", printed(t, wire.Exec{Argv: []string{"cat", path}}), "written")
		read, err := guest.ReadFile(t.Context(), wire.ReadFile{Path: path, Limit: 100})
		rig.Must(t, err)
		rig.Equal(t, "what the agent reads", string(read.Data), "written")
	})

	t.Run("facts", func(t *testing.T) {
		info, err := guest.Info(t.Context())
		rig.Must(t, err)
		for command, got := range nativeFacts(info) {
			rig.Equal(t, command, got, printed(t, wire.Exec{Command: command}))
		}
	})
}
