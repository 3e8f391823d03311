package agent

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"syscall"
)

// Listeners and Unix sockets are made by system calls. Those of the package net would add more to
// the agent's size, and cannot set the mode of a socket before it takes connections.

func newSocket(family int) (fd int, err error) {
	return openPrivately(func() (int, error) { return syscall.Socket(family, syscall.SOCK_STREAM, 0) })
}

// dialUnix connects on the calling thread. It fails if the server's queue is full.
func dialUnix(path string) (socket, error) {
	fd, err := newSocket(syscall.AF_UNIX)
	if err != nil {
		return nil, err
	}
	if err := syscall.Connect(fd, &syscall.SockaddrUnix{Name: path}); err != nil {
		_ = syscall.Close(fd)
		return nil, err
	}
	return rawSocket{file: os.NewFile(uintptr(fd), "connection")}, nil
}

// openPrivately returns a descriptor that does not block, and that no command inherits.
func openPrivately(open func() (fd int, err error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := open()
	if err != nil {
		return -1, err
	}
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true) // This fails only for a bad descriptor.
	return fd, nil
}

// accept waits for a connection.
func accept(listening *os.File) (_ socket, from netip.AddrPort, _ error) {
	raw, err := listening.SyscallConn()
	if err != nil {
		return nil, from, err
	}
	var fd int
	var peer syscall.Sockaddr
	var acceptErr error
	err = raw.Read(func(listener uintptr) (done bool) {
		fd, acceptErr = openPrivately(func() (fd int, err error) {
			fd, peer, err = syscall.Accept(int(listener))
			return fd, err
		})
		return !errors.Is(acceptErr, syscall.EAGAIN)
	})
	if err := cmp.Or(err, acceptErr); err != nil {
		return nil, from, err
	}
	// Small writes should not wait. A Unix socket has no such option.
	_ = syscall.SetsockoptInt(fd, syscall.IPPROTO_TCP, syscall.TCP_NODELAY, 1)
	return rawSocket{file: os.NewFile(uintptr(fd), "connection")}, addrPortOf(peer), nil
}

func addrPortOf(address syscall.Sockaddr) netip.AddrPort {
	switch address := address.(type) {
	case *syscall.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(address.Addr), uint16(address.Port))
	case *syscall.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(address.Addr).Unmap(), uint16(address.Port))
	}
	return netip.AddrPort{}
}

type rawSocket struct{ file *os.File }

func (s rawSocket) Read(p []byte) (int, error)  { return s.file.Read(p) }
func (s rawSocket) Write(p []byte) (int, error) { return s.file.Write(p) }
func (s rawSocket) Close() error                { return s.file.Close() }

func (s rawSocket) CloseWrite() error {
	raw, err := s.file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
}
