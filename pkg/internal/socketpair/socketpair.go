// Package socketpair connects this process to a child or a hypervisor, with no name in the
// file system that another program could use.
package socketpair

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

// Frames returns a pair that carries one Ethernet frame in each datagram. One end is for a
// guest's network card.
func Frames() (ours *net.UnixConn, card *os.File, err error) {
	return socketPair(syscall.SOCK_DGRAM)
}

// Stream returns a connection fit for bulk data, and its other end for a child to inherit.
func Stream() (ours *net.UnixConn, theirs *os.File, err error) {
	return socketPair(syscall.SOCK_STREAM)
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := socketPairCloseOnExec(kind)
	if err != nil {
		return nil, nil, err
	}
	ourFile := os.NewFile(uintptr(fds[0]), "socket")
	defer ourFile.Close() // net.FileConn works on a duplicate
	theirs = os.NewFile(uintptr(fds[1]), "socket")

	for _, fd := range fds {
		if err := setBuffers(fd); err != nil {
			return nil, nil, errors.Join(err, theirs.Close())
		}
	}
	conn, err := net.FileConn(ourFile)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// socketPairCloseOnExec makes sockets that no child inherits by accident. macOS has no
// SOCK_CLOEXEC, so forks are held off until the flag is set.
func socketPairCloseOnExec(kind int) ([2]int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, kind, 0)
	if err != nil {
		return fds, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return fds, nil
}

func setBuffers(fd int) error {
	err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, sendBuffer)
	if err != nil {
		return err
	}
	return syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, receiveBuffer)
}
