// Package blockingconn makes a net.Conn of a socket whose writes must never be cut short.
//
// A macOS guest's vsock is one. Its kernel first takes the data from the caller, and then
// waits for room at the host. If it may not wait, or a signal ends the wait, it frees the
// data and still counts it as written. See vsock_send and dofilewrite in xnu.
package blockingconn

import (
	"errors"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// Conn is a connection in blocking mode. It has no deadlines: to end a call, close it.
type Conn struct {
	file          *os.File
	local, remote net.Addr
	// write is file.Write, except in tests.
	write func([]byte) (int, error)
}

// New takes over a connected socket, and closes it if it fails.
func New(fd int, local, remote net.Addr) (*Conn, error) {
	// On macOS an accepted socket inherits the mode of its listener.
	if err := unix.SetNonblock(fd, false); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	file := os.NewFile(uintptr(fd), remote.Network())
	return &Conn{file: file, local: local, remote: remote, write: file.Write}, nil
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) { return c.file.Read(p) }

// Write keeps signals away from its thread. A process gets one whenever a child ends, and
// Go sends its own to preempt goroutines.
func (c *Conn) Write(p []byte) (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	restore := blockSignals()
	defer restore()
	return c.write(p)
}

// Close also ends the reads and writes that are waiting, which closing the descriptor
// alone would not.
func (c *Conn) Close() error {
	raw, err := c.file.SyscallConn()
	if err != nil {
		return err
	}
	// Shutdown fails only when the peer has gone, and then nothing waits.
	_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	return c.file.Close()
}

// LocalAddr implements net.Conn.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr implements net.Conn.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// SetDeadline returns os.ErrNoDeadline.
func (*Conn) SetDeadline(time.Time) error { return os.ErrNoDeadline }

// SetReadDeadline returns os.ErrNoDeadline.
func (*Conn) SetReadDeadline(time.Time) error { return os.ErrNoDeadline }

// SetWriteDeadline returns os.ErrNoDeadline.
func (*Conn) SetWriteDeadline(time.Time) error { return os.ErrNoDeadline }
