package cli

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/mcpserver"
)

// The connection has room for the unread input of all its calls at once. So a command that
// reads none holds up no other.
const (
	stdioStreams      = 1024
	stdioStreamWindow = 256 << 10
)

func addStdioFlag(cmd *cobra.Command, stdio *bool) {
	cmd.Flags().BoolVar(stdio, "stdio", false,
		"serve the parent process by HTTP/2 on stdin and stdout, with your own rights unless --profile is given")
}

// serveStdio serves the routes to the process that has started this one, until its input ends.
// The worker then sees this process go, and cancels the calls that are not jobs.
func (a *app) serveStdio(cmd *cobra.Command, flags serverFlags) error {
	if cmd.Flags().Changed("http") || cmd.Flags().Changed("e2b") {
		return usageError(cmd, "--stdio goes with neither --http nor --e2b")
	}
	server, err := a.newServer(flags)
	if err != nil {
		return err
	}
	client := newRequest().Client
	if cmd.Flags().Changed("profile") {
		client = server.stdioClient()
	} else if server.dirGiven {
		client.Dir = server.dir
	}
	in, out, err := mcpserver.ClaimStdio()
	if err != nil {
		return err
	}

	ctx, hangUp := context.WithCancel(withoutProgressBar(cmd.Context()))
	defer hangUp()
	web := &http.Server{
		Handler:     server.rest(cmd).Handler(client),
		BaseContext: func(net.Listener) context.Context { return ctx },
		Protocols:   new(http.Protocols),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          stdioStreams,
			MaxReceiveBufferPerStream:     stdioStreamWindow,
			MaxReceiveBufferPerConnection: 2 * stdioStreams * stdioStreamWindow,
		},
	}
	web.Protocols.SetUnencryptedHTTP2(true)
	conn := stdioConn{Reader: in, Writer: out, hangUp: hangUp}
	_ = web.Serve(&stdioListener{conn: conn, ended: ctx.Done()}) // it fails only when the connection has ended
	return cmd.Context().Err()
}

// stdioConn makes a connection of two pipes. HTTP/2 keeps the deadlines of its streams by itself.
type stdioConn struct {
	io.Reader
	io.Writer
	hangUp func()
}

func (c stdioConn) Close() error {
	c.hangUp()
	return nil
}

func (stdioConn) LocalAddr() net.Addr              { return &net.UnixAddr{Name: "stdio"} }
func (stdioConn) RemoteAddr() net.Addr             { return &net.UnixAddr{Name: "stdio"} }
func (stdioConn) SetDeadline(time.Time) error      { return nil }
func (stdioConn) SetReadDeadline(time.Time) error  { return nil }
func (stdioConn) SetWriteDeadline(time.Time) error { return nil }

// stdioListener accepts one connection, and then waits for its end.
type stdioListener struct {
	conn     net.Conn
	ended    <-chan struct{}
	accepted bool
}

func (l *stdioListener) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.ended
	return nil, net.ErrClosed
}

func (l *stdioListener) Close() error   { return l.conn.Close() }
func (l *stdioListener) Addr() net.Addr { return l.conn.LocalAddr() }
