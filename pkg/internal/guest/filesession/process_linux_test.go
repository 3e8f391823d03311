package filesession_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

// The requests are tested through front/sftpserver, on the fake driver. That has one user and
// no mirage-guest to start, so this file tests the session's own process.

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != agent.FileSessionFlag {
		os.Exit(m.Run())
	}
	if err := agent.ServeFileSession(os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// machine has one user, who is not root, and starts the test's program as mirage-guest.
type machine struct {
	agent.Basic
	user agent.Account
}

func (machine) SelfPath() string                        { return "/proc/self/exe" }
func (m machine) Account(string) (agent.Account, error) { return m.user, nil }

func newUser(t *testing.T) agent.Account {
	// Only its owner can enter the folder of t.TempDir.
	home, err := os.MkdirTemp("/tmp", "mirage-home-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	if os.Geteuid() != 0 {
		return agent.Account{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Home: home}
	}
	rig.Must(t, os.Chown(home, 4711, 4712))
	return agent.Account{UID: 4711, GID: 4712, Home: home}
}

// start returns the streams of a session, and the id of its process.
func start(t *testing.T, user agent.Account) (streams agentclient.Conn, pid int) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(t.TempDir(), "socket"))
	rig.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	server := agent.New(machine{user: user})
	go func() { _ = server.Serve(listener, func(net.Conn) agent.Peer { return agent.Owner }) }()
	line := wire.Line{Vsock: func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", listener.Addr().String())
	}}
	link, err := agentclient.NewLink(line).Connect(t.Context())
	rig.Must(t, err)
	streams, err = agentclient.New(link.Open).OpenFileSession(t.Context(), "")
	rig.Must(t, err)
	t.Cleanup(func() { _ = streams.Close() })

	self, err := agentclient.NewFileSession(streams).Do(wire.FileRequest{Op: wire.FileReadlink, Path: "/proc/self"})
	rig.Must(t, err)
	pid, err = strconv.Atoi(self.Path)
	rig.Must(t, err)
	if pid == os.Getpid() {
		t.Fatal("the session runs inside the agent")
	}
	return streams, pid
}

func TestASessionHasItsUsersPermissions(t *testing.T) {
	user := newUser(t)
	streams, _ := start(t, user)
	session := agentclient.NewFileSession(streams)
	do := func(request wire.FileRequest) wire.FileReply {
		reply, err := session.Do(request)
		rig.Must(t, err)
		return reply
	}
	create := wire.FileRequest{
		Op:    wire.FileOpen,
		Path:  "fixed",
		Flags: wire.OpenFlags{Write: true, Create: true},
		Mode:  0o400,
	}
	handle := do(create).Handle
	rig.Equal(t, "the write", do(wire.FileRequest{Op: wire.FileWriteAt, Handle: handle, Data: []byte("x")}).Failure, nil)
	rig.Equal(t, "the close", do(wire.FileRequest{Op: wire.FileClose, Handle: handle}).Failure, nil)
	made := do(wire.FileRequest{Op: wire.FileStat, Path: filepath.Join(user.Home, "fixed")}).Attributes
	rig.Equal(t, "the owner", made.Owner, wire.FileOwner{UID: user.UID, GID: user.GID})
	rig.Equal(t, "the size", made.Size, 1)
	rig.Equal(t, "a second open", *do(create).Failure, wire.FileFailure{Code: api.CodeDenied, Message: "permission denied"})

	rig.Must(t, streams.CloseWrite())
	_, err := io.ReadAll(streams)
	rig.Must(t, err)
}

func TestTheProcessEndsWhenTheHostHangsUp(t *testing.T) {
	streams, pid := start(t, newUser(t))
	rig.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	rig.Must(t, streams.Close())
	rig.Eventually(t, "the process has gone", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestTheHostHearsOfAKilledProcess(t *testing.T) {
	streams, pid := start(t, newUser(t))
	rig.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	_, err := io.ReadAll(streams)
	rig.Contains(t, fmt.Sprint(err), "was ended")
}
