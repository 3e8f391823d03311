package supervisor

import (
	"errors"
	"io"
	"os"
	"syscall"
)

// nic is the cable of the guest's network card: a datagram socket pair that
// carries one Ethernet frame a datagram.
type nic struct {
	guest, host *os.File
}

func newNIC() (*nic, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	if err := syscall.SetNonblock(fds[1], true); err != nil {
		return nil, errors.Join(err, syscall.Close(fds[0]), syscall.Close(fds[1]))
	}
	n := &nic{guest: os.NewFile(uintptr(fds[0]), "nic"), host: os.NewFile(uintptr(fds[1]), "nic")}
	go func() { _, _ = io.Copy(io.Discard, n.host) }()
	return n, nil
}

func (n *nic) close() {
	if n != nil {
		_ = errors.Join(n.guest.Close(), n.host.Close())
	}
}
