package filesession_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/filesession"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

// The requests are tested through front/sftpserver, on the fake driver. That has one user and
// no mirage-guest to start, so this file tests the session's own process.

func TestMain(m *testing.M) {
	if len(os.Args) != 3 || os.Args[1] != filesession.Flag {
		os.Exit(m.Run())
	}
	if err := filesession.Serve(os.Stdin, os.Stdout, os.Args[2]); err != nil {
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

// running is a session, with the id of its process.
type running struct {
	*agentclient.FileSession
	pid     int
	streams net.Conn
	hangUp  context.CancelFunc
	result  chan error
}

func start(t *testing.T, user agent.Account) running {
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

	ctx, hangUp := context.WithCancel(t.Context())
	ours, theirs := net.Pipe()
	session := running{FileSession: agentclient.NewFileSession(ours), streams: ours, hangUp: hangUp}
	session.result = make(chan error, 1)
	go func() {
		defer theirs.Close()
		session.result <- agentclient.New(link.Open).RelayFileSession(ctx, "", theirs)
	}()
	self, err := session.Do(wire.FileRequest{Op: wire.FileReadlink, Path: "/proc/self"})
	rig.Must(t, err)
	session.pid, err = strconv.Atoi(self.Path)
	rig.Must(t, err)
	if session.pid == os.Getpid() {
		t.Fatal("the session runs inside the agent")
	}
	return session
}

func TestASessionHasItsUsersPermissions(t *testing.T) {
	user := newUser(t)
	session := start(t, user)
	do := func(request wire.FileRequest) agentclient.FileResult {
		result, err := session.Send(request, []byte("data"))()
		rig.Must(t, err)
		return result
	}
	create := wire.FileRequest{
		Op:    wire.FileOpen,
		Path:  "fixed",
		Flags: wire.OpenFlags{Write: true, Create: true},
		Mode:  0o400,
	}
	handle := do(create).Handle
	rig.Equal(t, "the write", do(wire.FileRequest{Op: wire.FileWriteAt, Handle: handle}).Failure, nil)
	rig.Equal(t, "the close", do(wire.FileRequest{Op: wire.FileClose, Handle: handle}).Failure, nil)
	made := do(wire.FileRequest{Op: wire.FileStat, Path: filepath.Join(user.Home, "fixed")}).Attributes
	rig.Equal(t, "the owner", made.Owner, wire.FileOwner{UID: user.UID, GID: user.GID})
	rig.Equal(t, "the size", made.Size, 4)
	refusal := wire.FileFailure{Code: api.CodeDenied, Message: "permission denied"}
	rig.Equal(t, "a second open", *do(create).Failure, refusal)

	rig.Must(t, session.streams.Close())
	rig.Must(t, <-session.result)
}

func TestTheProcessEndsWhenTheHostHangsUp(t *testing.T) {
	session := start(t, newUser(t))
	rig.Must(t, syscall.Kill(session.pid, syscall.SIGSTOP))
	session.hangUp()
	rig.Eventually(t, "the process has gone", func() bool { return syscall.Kill(session.pid, 0) != nil })
}

func TestTheHostHearsOfAKilledProcess(t *testing.T) {
	session := start(t, newUser(t))
	rig.Must(t, syscall.Kill(session.pid, syscall.SIGKILL))
	rig.Contains(t, fmt.Sprint(<-session.result), "was ended")
}
