package agent

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// When the leader of a terminal's session exits, the kernel sends SIGHUP to the foreground
// process group. If a command led its own session, its exit would kill its children, even a
// `nohup` that has yet to start. So a second process of this program leads the session, and
// makes itself the foreground group before it exits.

// LeaderFlag is the argument with which this program must call LeadSession.
const LeaderFlag = "--lead-session"

// leaderTimeout is how long a leader has to exit.
const leaderTimeout = 5 * time.Second

// leaderRequest is the program that a leader is to start.
type leaderRequest struct {
	Path       string
	Argv, Env  []string
	Dir        string
	Credential *syscall.Credential
}

// leaderReply has an Errno if the program could not start.
type leaderReply struct {
	PID   int
	Errno uint64
}

// SpawnOnTerminal is Spawn for a program whose children are to outlive it.
func (m *Linux) SpawnOnTerminal(path string, argv []string, attr *syscall.ProcAttr) (Tree, error) {
	if m.Self == "" {
		return m.Spawn(path, argv, attr)
	}
	socket, theirs, err := newChildSocket()
	if err != nil {
		return nil, err
	}
	leader, err := m.Spawn(m.Self, []string{"mirage-guest", LeaderFlag}, &syscall.ProcAttr{
		Dir:   "/",
		Files: append(attr.Files, uintptr(theirs)),
		Sys:   &syscall.SysProcAttr{Setsid: true, Setctty: true},
	})
	_ = unix.Close(theirs)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}

	// The program shares the leader's cgroup.
	tree := &terminalTree{leader: leader, socket: socket}
	tree.linuxTree = &linuxTree{pool: &m.cgroups, cgroup: leader.(*linuxTree).cgroup, pidfd: -1}
	err = tree.start(leaderRequest{
		Path:       path,
		Argv:       argv,
		Env:        attr.Env,
		Dir:        attr.Dir,
		Credential: attr.Sys.Credential,
	})
	if err != nil {
		tree.endLeader()
		tree.Release()
		return nil, err
	}
	return tree, nil
}

// terminalTree is a program in the session of a leader.
type terminalTree struct {
	*linuxTree
	leader Tree
	socket *os.File
}

func (t *terminalTree) start(request leaderRequest) error {
	// No other command can start meanwhile, so the wait must be bounded.
	if err := t.socket.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	conn := wire.NewConn(t.socket)
	var reply leaderReply
	if err := conn.Send(&request); err != nil {
		return fmt.Errorf("preparing its terminal: %w", err)
	}
	if err := conn.Receive(&reply); err != nil {
		return fmt.Errorf("preparing its terminal: %w", err)
	}
	t.processGroup = processGroup(reply.PID)
	if reply.Errno != 0 {
		if reply.PID > 0 {
			_, _ = t.processGroup.Wait() // It is a zombie until then.
		}
		return syscall.Errno(reply.Errno)
	}
	if pidfd, err := unix.PidfdOpen(reply.PID, 0); err == nil {
		t.pidfd = pidfd
	}
	return nil
}

// Wait also ends the leader, which holds the terminal open.
func (t *terminalTree) Wait() (syscall.WaitStatus, error) {
	defer t.endLeader()
	return t.linuxTree.Wait()
}

// endLeader hangs up on the leader, which makes it exit, and waits for that.
func (t *terminalTree) endLeader() {
	_ = t.socket.Close()
	// A leader that somebody has stopped would never exit by itself.
	kill := time.AfterFunc(leaderTimeout, func() { t.leader.Signal(syscall.SIGKILL) })
	defer kill.Stop()
	_, _ = t.leader.Wait()
}

// LeadSession starts the program that the agent asks for on this process's terminal, and
// returns when the agent hangs up.
func LeadSession() error {
	socket := parentSocket()
	conn := wire.NewConn(socket)
	var request leaderRequest
	if err := conn.Receive(&request); err != nil {
		return err
	}
	// Until the program has started, keys such as Ctrl-C signal this process. Unlike
	// ignored signals, caught ones are not inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	reply := startInForeground(request)
	if err := conn.Send(&reply); err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, socket)
	signal.Ignore(syscall.SIGTTOU)
	// This fails only if the session has lost its terminal, and then no SIGHUP is sent.
	_ = unix.IoctlSetPointerInt(0, unix.TIOCSPGRP, os.Getpid())
	return nil
}

// startInForeground starts the program as a child of the agent, not of the leader. So the
// agent can wait for it. The kernel also ignores Ctrl-Z for it, because it has no parent in
// its session that could continue it.
func startInForeground(request leaderRequest) leaderReply {
	pid, err := syscall.ForkExec(request.Path, request.Argv, &syscall.ProcAttr{
		Dir:   request.Dir,
		Env:   request.Env,
		Files: []uintptr{0, 1, 2},
		Sys: &syscall.SysProcAttr{
			Foreground: true,
			Credential: request.Credential,
			Cloneflags: unix.CLONE_PARENT,
		},
	})
	if err == nil {
		return leaderReply{PID: pid}
	}
	reply := leaderReply{Errno: uint64(syscall.EIO)}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		reply.Errno = uint64(errno)
	}
	// The agent has to reap the child that failed, whose pid ForkExec does not return. The
	// child took the terminal's foreground first, so the terminal knows it.
	group, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	if err == nil && int(group) != os.Getpid() {
		reply.PID = int(group)
	}
	return reply
}
