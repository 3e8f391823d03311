package agent

import (
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// listener is what one listen call has opened.
type listener struct {
	sockets []*os.File
	port    int
	// removeFile is nil unless there is a socket file.
	removeFile func()
}

func (l *listener) close() {
	if l.removeFile != nil {
		l.removeFile()
	}
	closeAll(l.sockets...)
}

func listenOnPort(request wire.Address, account Account) (*listener, error) {
	l := &listener{port: request.Port}
	err := withAccount(account, func() error {
		if err := l.addPort(request.Hosts[0]); err != nil {
			return err
		}
		for _, address := range request.Hosts[1:] {
			_ = l.addPort(address)
		}
		return nil
	})
	if err != nil {
		l.close()
		return nil, socketError("listen", err)
	}
	return l, nil
}

func (l *listener) addPort(address netip.Addr) error {
	family := syscall.AF_INET6
	var local syscall.Sockaddr = &syscall.SockaddrInet6{Addr: address.As16(), Port: l.port}
	if address.Is4() {
		family = syscall.AF_INET
		local = &syscall.SockaddrInet4{Addr: address.As4(), Port: l.port}
	}
	return l.add(family, func(fd int) error {
		// Without this, the port would stay taken for a minute after its last connection.
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
		if err := syscall.Bind(fd, local); err != nil {
			return err
		}
		bound, err := syscall.Getsockname(fd)
		l.port = int(addrPortOf(bound).Port())
		return err
	})
}

// listenOnSocket makes a socket that only its user can connect to.
func listenOnSocket(request wire.Address, account Account) (*listener, error) {
	path := socketPath(request.Socket, account)
	l := &listener{}
	bind := func(fd int) error {
		if err := syscall.Bind(fd, &syscall.SockaddrUnix{Name: path}); err != nil {
			return err
		}
		if strings.HasPrefix(path, "@") {
			return nil
		}
		ours, err := os.Lstat(path)
		if err != nil {
			return err
		}
		l.removeFile = func() { _ = withAccount(account, func() error { return removeSame(path, ours) }) }
		return os.Chmod(path, 0o600)
	}
	err := withAccount(account, func() error {
		removeStaleSocket(path)
		return l.add(syscall.AF_UNIX, bind)
	})
	if err != nil {
		l.close()
		return nil, socketError("listen", err)
	}
	return l, nil
}

// removeStaleSocket frees the path of a socket that nothing listens on, as after a power cut.
func removeStaleSocket(path string) {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := dialUnix(path)
	if err == nil {
		_ = conn.Close()
	}
	if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // If this fails, so does the bind.
	}
}

// removeSame spares a file that has taken the place of ours.
func removeSame(path string, ours fs.FileInfo) error {
	present, err := os.Lstat(path)
	if err != nil || !os.SameFile(present, ours) {
		return err
	}
	return os.Remove(path)
}

// add makes a socket, has bind give it an address, and listens on it.
func (l *listener) add(family int, bind func(fd int) error) error {
	fd, err := newSocket(family)
	if err != nil {
		return err
	}
	if err = bind(fd); err == nil {
		err = syscall.Listen(fd, syscall.SOMAXCONN)
	}
	if err != nil {
		_ = syscall.Close(fd)
		return err
	}
	l.sockets = append(l.sockets, os.NewFile(uintptr(fd), "listener"))
	return nil
}
