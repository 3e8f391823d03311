package agent

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/blockingconn"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// ListenAndServe serves the guest's vsock until it fails. On a Mac, only the
// process that owns the VM can dial it from the host.
func (s *Server) ListenAndServe() error {
	listener, err := listenVsock()
	if err != nil {
		return fmt.Errorf("listening on vsock, which only a VM has: %w", err)
	}
	return s.Serve(listener, func(conn net.Conn) Peer {
		if conn.RemoteAddr() == vsockAddr(unix.VMADDR_CID_HOST) {
			return Owner
		}
		return Stranger
	})
}

// Neither package net nor mdlayher/vsock knows this address family on darwin. The listener is
// non-blocking, so that Accept never waits while it holds syscall.ForkLock. The connections
// have to block: see package blockingconn.
type (
	vsockAddr     uint32
	vsockListener struct{ *os.File }
)

func (vsockAddr) Network() string    { return "vsock" }
func (a vsockAddr) String() string   { return fmt.Sprintf("vm(%d)", uint32(a)) }
func (vsockListener) Addr() net.Addr { return vsockAddr(unix.VMADDR_CID_ANY) }

func listenVsock() (net.Listener, error) {
	fd, err := openCloseOnExec(func() (int, error) {
		return unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0)
	})
	if err != nil {
		return nil, err
	}
	address := &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: wire.VsockPort}
	if err := unix.Bind(fd, address); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	if err := unix.Listen(fd, unix.SOMAXCONN); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return vsockListener{os.NewFile(uintptr(fd), "vsock")}, nil
}

func (l vsockListener) Accept() (net.Conn, error) {
	raw, err := l.SyscallConn()
	if err != nil {
		return nil, err
	}
	var (
		fd   int
		peer unix.Sockaddr
	)
	accept := func(listener uintptr) (done bool) {
		for {
			fd, err = openCloseOnExec(func() (fd int, err error) {
				fd, peer, err = unix.Accept(int(listener))
				return fd, err
			})
			if !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ECONNABORTED) {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	}
	pollErr := raw.Read(accept)
	if pollErr != nil || err != nil {
		return nil, errors.Join(pollErr, err)
	}
	var remote vsockAddr
	if address, ok := peer.(*unix.SockaddrVM); ok {
		remote = vsockAddr(address.CID)
	}
	conn, err := blockingconn.New(fd, l.Addr(), remote)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// openCloseOnExec opens a non-blocking socket that no command inherits. darwin cannot set
// that while it opens the socket, so forks are held off until it is set.
func openCloseOnExec(open func() (int, error)) (int, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := open()
	if err != nil {
		return -1, err
	}
	unix.CloseOnExec(fd)
	if err := unix.SetNonblock(fd, true); err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}
