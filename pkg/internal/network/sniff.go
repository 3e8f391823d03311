package network

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strings"
)

// speech is the protocol that a client's first bytes belong to.
type speech int

const (
	speaksNothing speech = iota
	speaksTLS
	speaksHTTP
	speaksOther
)

const (
	tlsHandshake = "\x16\x03"
	sshBanner    = "SSH-2.0-"
	maxHelloSize = 64 << 10
)

// sniff waits for no more bytes than it needs, since the client of another
// protocol may be waiting for an answer. On a web port, strict takes all that is
// not TLS or SSH for HTTP, where a lenient server would.
func sniff(in *bufio.Reader, strict bool) (speech, error) {
	for size := 1; ; size++ {
		start, err := in.Peek(size)
		switch {
		case err == io.EOF && size == 1:
			return speaksNothing, nil
		case err != nil && err != io.EOF:
			return 0, err
		}
		kind, decided := recognise(string(start))
		if decided || err == io.EOF {
			if strict && kind == speaksOther && string(start) != sshBanner {
				kind = speaksHTTP
			}
			return kind, nil
		}
	}
}

func recognise(start string) (kind speech, decided bool) {
	decided = true
	for _, opening := range []string{tlsHandshake, sshBanner, "GET /", "GET h", "HEAD /", "HEAD h", "POST /", "POST h", "PUT /", "PUT h",
		"DELETE /", "DELETE h", "PATCH /", "PATCH h", "OPTIONS ", "TRACE ", "CONNECT "} {
		switch {
		case start != opening:
			decided = decided && !strings.HasPrefix(opening, start)
		case opening == tlsHandshake:
			return speaksTLS, true
		case opening != sshBanner:
			return speaksHTTP, true
		}
	}
	return speaksOther, decided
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
