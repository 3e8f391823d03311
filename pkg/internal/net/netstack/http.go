package netstack

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"

	"github.com/mirage/mirage/pkg/internal/net/splice"
)

const maxHeadSize = 128 << 10

// relayHTTP passes on plain HTTP byte for byte, and checks the host of each request, not only
// the first. Replies flow back unread. Unless mustBeHTTP is set, the guest may turn out to
// speak another protocol, which passes unchecked.
func (s *stream) relayHTTP(ctx context.Context, in *bufio.Reader, mustBeHTTP bool) error {
	err := s.relayRequests(ctx, in, mustBeHTTP)
	switch {
	case errors.Is(err, errBadRequest):
		return s.refuse(errBadRequest.Error())
	case errors.Is(err, io.EOF), errors.Is(err, errServerGone):
		splice.CloseWrite(s.server)
		return nil
	default:
		return err
	}
}

func (s *stream) relayRequests(ctx context.Context, in *bufio.Reader, mustBeHTTP bool) error {
	for {
		var passed []byte
		if !mustBeHTTP {
			var err error
			passed, err = passFirstLine(serverWriter{s.server}, in)
			switch {
			case err != nil:
				return err
			case string(passed) == http2FirstLine:
				return s.relayFrames(in)
			case !isRequestLine(passed):
				return s.relayRest(ctx, in)
			}
		}
		request, err := s.relayRequest(ctx, in, passed)
		if err != nil {
			return err
		}
		// After an upgrade another protocol may follow, or another request if the server declined.
		mustBeHTTP = request.Header.Get("Upgrade") == "" || !s.mayLeaveHTTP(in)
	}
}

// mayLeaveHTTP reports whether what follows an upgrade may be another protocol. On a web port
// that is allowed by name, only HTTP/2 and WebSocket may follow. A client's WebSocket frame
// has the mask bit set in its second byte, which no request has.
func (s *stream) mayLeaveHTTP(in *bufio.Reader) bool {
	const maskBit = 0x80
	if s.httpProxy() != nil {
		return false
	}
	if !s.byName || !s.onWebPort() {
		return true
	}
	start, _ := in.Peek(2) // reading the next request meets the same error
	if string(start) == http2FirstLine[:2] {
		start, _ = in.Peek(len(http2FirstLine))
		return string(start) == http2FirstLine
	}
	return len(start) == 2 && start[1]&maskBit != 0
}

// claimHost checks the HOST[:PORT] that a request names, which may be empty.
func (s *stream) claimHost(authority string) error {
	host := (&url.URL{Host: authority}).Hostname()
	_, err := s.network.flows.claim(&s.flow, cmp.Or(host, s.To.Addr().String()))
	return err
}

// relayRequest checks one request and passes it on. It returns io.EOF when the guest has no
// more to send. passed is the start of the request, which the server has been sent already.
func (s *stream) relayRequest(
	ctx context.Context, in *bufio.Reader, passed []byte,
) (*http.Request, error) {
	head, request, err := readHead(in, passed)
	if err != nil {
		return nil, err
	}
	if err := s.claimHost(request.Host); err != nil {
		return nil, err
	}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	if proxy := s.httpProxy(); proxy != nil {
		if request.Method == http.MethodConnect {
			return nil, errBadRequest
		}
		_, headers, _ := bytes.Cut(head, []byte("\n"))
		head = append([]byte(proxy.RequestLine(request)), headers...)
	}
	out := serverWriter{s.server}
	if _, err := out.Write(head[len(passed):]); err != nil {
		return nil, err
	}
	if len(request.TransferEncoding) > 0 {
		return request, copyChunks(out, in)
	}
	_, err = io.CopyN(out, in, request.ContentLength)
	return request, err
}

// errServerGone says that the server has stopped reading. Unlike a failure of the guest, that
// must not reset the connection, because the server's reply may still be on its way.
var errServerGone = errors.New("the server closed the connection")

// serverWriter turns each failure of a write into errServerGone.
type serverWriter struct{ io.Writer }

func (w serverWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		err = errServerGone
	}
	return n, err
}
