package guestnet

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mirage/mirage/pkg/internal/panics"
)

// Conn is a connection inside a guest. Close it even after both directions have ended.
type Conn interface {
	net.Conn
	// CloseWrite ends what the guest reads, while its answer can still come.
	CloseWrite() error
}

// conn has a pipe for each direction. So each can end alone, and a deadline never cuts a frame.
type conn struct {
	call     *call
	remote   addr
	incoming net.Conn
	outgoing net.Conn
	// failure is set before incoming ends, if the guest did not end it properly.
	failure atomic.Pointer[error]
	closed  chan struct{}
	once    sync.Once
}

func newConn(call *call, remote addr) *conn {
	incoming, fromGuest := net.Pipe()
	outgoing, toGuest := net.Pipe()
	c := &conn{call: call, remote: remote, incoming: incoming, outgoing: outgoing, closed: make(chan struct{})}
	go c.receive(fromGuest, toGuest)
	go c.send(toGuest)
	return c
}

// receive feeds Read. When the call is over, it makes Write fail too.
func (c *conn) receive(fromGuest, toGuest net.Conn) {
	defer panics.Log()
	defer toGuest.Close()
	_, err := io.Copy(discardOnceClosed{fromGuest}, c.call)
	if err != nil {
		c.failure.Store(&err)
		c.call.abort()
	}
	_ = fromGuest.Close()
	c.call.discardRest()
}

// send passes on what Write is given, then its end, and then the Close.
func (c *conn) send(toGuest net.Conn) {
	defer panics.Log()
	_, err := io.Copy(c.call, toGuest)
	_ = toGuest.Close()
	if err != nil || c.call.CloseWrite() != nil {
		return
	}
	select {
	case <-c.closed:
		c.call.hangUp()
	case <-c.call.ended:
	}
}

// discardOnceClosed keeps the guest's data flowing after a Close, so that the call can end.
type discardOnceClosed struct{ pipe net.Conn }

func (d discardOnceClosed) Write(p []byte) (int, error) {
	_, _ = d.pipe.Write(p)
	return len(p), nil
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.incoming.Read(p)
	if failure := c.failure.Load(); failure != nil && errors.Is(err, io.EOF) {
		return n, *failure
	}
	if errors.Is(err, io.ErrClosedPipe) {
		return n, net.ErrClosed
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) { return c.outgoing.Write(p) }

func (c *conn) CloseWrite() error { return c.outgoing.Close() }

// Close returns at once. What has been written still reaches the guest, as on a socket.
func (c *conn) Close() error {
	c.once.Do(func() {
		_ = c.incoming.Close()
		_ = c.outgoing.Close()
		close(c.closed)
		go c.call.limitLinger()
	})
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return addr("host") }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

// SetReadDeadline never fails. The pipe refuses only once it has ended, and then nothing blocks.
func (c *conn) SetReadDeadline(t time.Time) error {
	_ = c.incoming.SetReadDeadline(t)
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	_ = c.outgoing.SetWriteDeadline(t)
	return nil
}

// addr describes an end of a connection.
type addr string

func (addr) Network() string  { return "guest" }
func (a addr) String() string { return string(a) }
