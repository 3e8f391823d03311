package agent

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// childSocket is the descriptor on which another process of this program talks to the agent.
const childSocket = 3

// newChildSocket returns the agent's end, and the one that the child gets as childSocket.
func newChildSocket() (ours *os.File, theirs int, err error) {
	const socketType = unix.SOCK_STREAM | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	fds, err := unix.Socketpair(unix.AF_UNIX, socketType, 0)
	if err != nil {
		return nil, -1, err
	}
	return os.NewFile(uintptr(fds[0]), "child"), fds[1], nil
}

// parentSocket returns the child's end, which no program that it starts inherits.
func parentSocket() *os.File {
	syscall.CloseOnExec(childSocket)
	return os.NewFile(childSocket, "agent")
}
