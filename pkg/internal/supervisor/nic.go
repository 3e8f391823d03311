package supervisor

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// The socket buffers that Virtualization.framework asks for: to receive, at
// least twice as much as to send. Linux caps them at its own limits.
const (
	nicSendBuffer    = 1 << 20
	nicReceiveBuffer = 4 << 20
)

// newNIC returns the cable of the guest's network card: a datagram socket pair
// that carries one Ethernet frame a datagram.
func newNIC() (guest *os.File, host net.Conn, err error) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	guest, hostFile := os.NewFile(uintptr(fds[0]), "nic"), os.NewFile(uintptr(fds[1]), "nic")
	defer hostFile.Close()
	for _, fd := range fds {
		err = errors.Join(err,
			syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, nicSendBuffer),
			syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_RCVBUF, nicReceiveBuffer))
	}
	if err == nil {
		host, err = net.FileConn(hostFile)
	}
	if err != nil {
		return nil, nil, errors.Join(err, guest.Close())
	}
	return guest, host, nil
}
