package rpc

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// oneConn hands gRPC a single connection, and tells when that has ended. gRPC would
// otherwise dial again by itself, and a call must never be repeated.
type oneConn struct {
	net.Conn
	taken     atomic.Bool
	closed    chan struct{}
	closeOnce sync.Once
}

func newOneConn(conn net.Conn) *oneConn { return &oneConn{Conn: conn, closed: make(chan struct{})} }

// Close is also called by gRPC, when a read or a write has failed.
func (c *oneConn) Close() error {
	c.closeOnce.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// dial is the client's dialer.
func (c *oneConn) dial(context.Context, string) (net.Conn, error) {
	if c.taken.Swap(true) {
		return nil, net.ErrClosed
	}
	return c, nil
}

// Accept makes it the server's net.Listener. The second call waits for the connection's end.
func (c *oneConn) Accept() (net.Conn, error) {
	if c.taken.Swap(true) {
		<-c.closed
		return nil, net.ErrClosed
	}
	return c, nil
}

func (c *oneConn) Addr() net.Addr { return c.LocalAddr() }
