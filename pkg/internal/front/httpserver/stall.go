package httpserver

import (
	"io"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// A call may take any time, so the server has no deadline for a whole request. These deadlines
// end only a client that has stopped sending or reading.
const (
	// bodyTimeout is for a whole body that is held in memory.
	bodyTimeout = 2 * time.Minute
	// stallTimeout is for each piece of an upload or of an answer.
	stallTimeout = 2 * time.Minute
	maxPieceSize = 256 << 10
)

// ReadBody copies the whole body of the request.
func (g *Guard) ReadBody(to io.Writer) bool {
	if err := g.copyBody(to); err != nil {
		g.reject(g.w, http.StatusBadRequest, errdefs.New(api.CodeInvalidArgument, "read the request: %w", err))
		return false
	}
	return true
}

func (g *Guard) copyBody(to io.Writer) error {
	connection := http.NewResponseController(g.w)
	if err := connection.SetReadDeadline(time.Now().Add(bodyTimeout)); err != nil {
		return err
	}
	if _, err := io.Copy(to, g.r.Body); err != nil {
		return err
	}
	return connection.SetReadDeadline(time.Time{})
}

// ignoreBody lets a refusal out at once. net/http would first read on in the body, for ever if
// that is a stream whose client waits for the answer.
func (g *Guard) ignoreBody() {
	g.w.Header().Set("Connection", "close")
	_ = http.NewResponseController(g.w).SetReadDeadline(time.Now().Add(headerTimeout)) // see upload.Read
}

// Upload returns the body of the request, which may have any size but must keep coming.
func (g *Guard) Upload() io.ReadCloser {
	return upload{ReadCloser: g.r.Body, connection: http.NewResponseController(g.w)}
}

type upload struct {
	io.ReadCloser
	connection *http.ResponseController
}

func (u upload) Read(p []byte) (int, error) {
	// Setting a deadline fails only on a closed connection, and then so does the read.
	_ = u.connection.SetReadDeadline(time.Now().Add(stallTimeout))
	n, err := u.ReadCloser.Read(p)
	if err == nil || err == io.EOF {
		_ = u.connection.SetReadDeadline(time.Time{})
	}
	return n, err
}

// stallListener accepts connections whose writes fail when the client stops reading.
type stallListener struct{ *net.TCPListener }

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	// A machine that vanishes closes nothing, and a stream's small heartbeats never fill the socket.
	// The system would resend them for a quarter of an hour, and the client's VM would last as long.
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = limitResending(int(fd), stallTimeout) }) // it may be closed
	}
	return stallConn{Conn: conn, tcp: conn}, nil
}

// stallConn embeds only net.Conn, since io.Copy would use a TCPConn's ReadFrom in place of Write.
type stallConn struct {
	net.Conn
	tcp *net.TCPConn
}

func (c stallConn) Write(p []byte) (written int, err error) {
	for piece := range slices.Chunk(p, maxPieceSize) {
		_ = c.SetWriteDeadline(time.Now().Add(stallTimeout)) // see upload.Read
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// CloseWrite lets net/http deliver an answer to a client that is still sending.
func (c stallConn) CloseWrite() error { return c.tcp.CloseWrite() }
