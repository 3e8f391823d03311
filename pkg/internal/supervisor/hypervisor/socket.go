package hypervisor

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// The socket buffers that Virtualization.framework asks for: to receive, at
// least twice as much as to send. Linux caps them at its own limits.
const (
	sendBuffer    = 1 << 20
	receiveBuffer = 4 << 20
)

// NewCable returns the two ends of a network card's cable, which carries one
// Ethernet frame a datagram. The card's is for Spec.Frames.
func NewCable() (ours *net.UnixConn, card *os.File, err error) { return socketPair(syscall.SOCK_DGRAM) }

// NewStream returns a connection fit for bulk data, and its other end for a
// hypervisor to inherit.
func NewStream() (ours *net.UnixConn, theirs *os.File, err error) {
	return socketPair(syscall.SOCK_STREAM)
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // macOS has no SOCK_CLOEXEC
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket")
	defer file.Close()
	for _, fd := range fds {
		err = errors.Join(err,
			syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, sendBuffer),
			syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, receiveBuffer))
	}
	var conn net.Conn
	if err == nil {
		conn, err = net.FileConn(file)
	}
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}
