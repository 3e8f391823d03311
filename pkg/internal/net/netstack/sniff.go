package netstack

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// clientProtocol is the protocol that a client's first bytes belong to.
type clientProtocol int

const (
	speaksNothing clientProtocol = iota
	speaksTLS
	speaksSSH
	speaksOther
)

const (
	tlsHandshake = "\x16\x03"
	sshBanner    = "SSH-2.0-"
	maxHelloSize = 64 << 10
)

// sniff tells a client's protocol from its first bytes, and leaves them unread. It waits for
// no more bytes than it needs, since the client of another protocol may be waiting for an answer.
func sniff(in *bufio.Reader) (clientProtocol, error) {
	for size := 1; ; size++ {
		peeked, err := in.Peek(size)
		start := string(peeked)
		undecided := strings.HasPrefix(tlsHandshake, start) || strings.HasPrefix(sshBanner, start)
		switch {
		case err == io.EOF && size == 1:
			return speaksNothing, nil
		case err != nil && err != io.EOF:
			return 0, err
		case start == tlsHandshake:
			return speaksTLS, nil
		case start == sshBanner:
			return speaksSSH, nil
		case err == io.EOF, !undecided:
			return speaksOther, nil
		}
	}
}

// passFirstLine returns the first line that is not blank. It passes the bytes on as they
// come, since a client that does not speak HTTP may be waiting for an answer to them. It holds
// back the line feed, without which no server acts on a request. Of a line that is longer
// than a request may be, it returns only the start and the end.
func passFirstLine(out io.Writer, in *bufio.Reader) (line []byte, err error) {
	const keptEnd = 64
	for {
		if _, err := in.Peek(1); err != nil {
			return nil, err
		}
		arrived, _ := in.Peek(in.Buffered())
		part, _, ended := bytes.Cut(arrived, []byte("\n"))
		line = append(line, part...)
		if len(line) > maxHeadSize+keptEnd {
			line = append(line[:maxHeadSize], line[len(line)-keptEnd:]...)
		}
		if ended && len(bytes.TrimSpace(line)) == 0 {
			// Pass on a blank line with its line feed, and start again.
			part = arrived[:len(part)+1]
			line = nil
			ended = false
		}
		if _, err := io.CopyN(out, in, int64(len(part))); err != nil || ended {
			return line, err
		}
	}
}

// isRequestLine reports whether even a lenient server could take line for the start of a
// request. So it accepts any method, and any kind of space.
func isRequestLine(line []byte) bool {
	words := strings.Fields(strings.ToUpper(string(line)))
	return len(words) > 1 && httpguts.ValidHeaderFieldName(words[0]) &&
		strings.HasPrefix(words[len(words)-1], "HTTP/")
}

// serverName reads a TLS ClientHello, and returns the name in it, if any, and a
// reader that starts over.
func serverName(in io.Reader) (name string, again io.Reader) {
	var hello bytes.Buffer
	conn := muteConn{in: io.TeeReader(io.LimitReader(in, maxHelloSize), &hello)}
	config := &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			name = info.ServerName
			return nil, errors.ErrUnsupported // The name is all that is wanted, so stop here.
		},
	}
	_ = tls.Server(conn, config).HandshakeContext(context.Background())
	return name, io.MultiReader(&hello, in)
}

// muteConn lets crypto/tls read a hello without answering it.
type muteConn struct {
	net.Conn
	in io.Reader
}

func (c muteConn) Read(p []byte) (int, error) { return c.in.Read(p) }
func (muteConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
