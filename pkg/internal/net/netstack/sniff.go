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

// speech is the protocol that a client's first bytes belong to.
type speech int

const (
	speaksNothing speech = iota
	speaksTLS
	speaksSSH
	speaksOther
)

const (
	tlsHandshake = "\x16\x03"
	sshBanner    = "SSH-2.0-"
	maxHelloSize = 64 << 10
)

// sniff waits for no more bytes than it needs, since the client of another
// protocol may be waiting for an answer.
func sniff(in *bufio.Reader) (speech, error) {
	for size := 1; ; size++ {
		peeked, err := in.Peek(size)
		switch start := string(peeked); {
		case err == io.EOF && size == 1:
			return speaksNothing, nil
		case err != nil && err != io.EOF:
			return 0, err
		case start == tlsHandshake:
			return speaksTLS, nil
		case start == sshBanner:
			return speaksSSH, nil
		case err == io.EOF, !strings.HasPrefix(tlsHandshake, start) && !strings.HasPrefix(sshBanner, start):
			return speaksOther, nil
		}
	}
}

// passFirstLine passes on the first line that is not blank as its bytes come, for
// the same reason, and returns it. It leaves the line feed unread, and without
// that no server acts on a request. A line too long for a head loses its middle.
func passFirstLine(out io.Writer, in *bufio.Reader) (line []byte, err error) {
	const keptEnd = 64
	for {
		if _, err := in.Peek(1); err != nil {
			return nil, err
		}
		arrived, _ := in.Peek(in.Buffered())
		part, _, ended := bytes.Cut(arrived, []byte("\n"))
		if line = append(line, part...); len(line) > maxHeadSize+keptEnd {
			line = append(line[:maxHeadSize], line[len(line)-keptEnd:]...)
		}
		if ended && len(bytes.TrimSpace(line)) == 0 {
			part, line, ended = arrived[:len(part)+1], nil, false
		}
		if _, err := io.CopyN(out, in, int64(len(part))); err != nil || ended {
			return line, err
		}
	}
}

// isRequestLine takes any method, and any space that a lenient server would.
func isRequestLine(line []byte) bool {
	words := strings.Fields(strings.ToUpper(string(line)))
	return len(words) > 1 && httpguts.ValidHeaderFieldName(words[0]) && strings.HasPrefix(words[len(words)-1], "HTTP/")
}

// serverName reads a TLS ClientHello, and returns the name in it, if any, and a
// reader that starts over.
func serverName(in io.Reader) (name string, again io.Reader) {
	var hello bytes.Buffer
	_ = tls.Server(muteConn{in: io.TeeReader(io.LimitReader(in, maxHelloSize), &hello)}, &tls.Config{
		GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
			name = info.ServerName
			return nil, errors.ErrUnsupported
		},
	}).HandshakeContext(context.Background())
	return name, io.MultiReader(&hello, in)
}

// muteConn lets crypto/tls read a hello without answering it.
type muteConn struct {
	net.Conn
	in io.Reader
}

func (c muteConn) Read(p []byte) (int, error) { return c.in.Read(p) }
func (muteConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }
