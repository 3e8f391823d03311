package netstack

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/net/splice"
)

const maxHeadSize = 128 << 10

// errBadRequest marks bytes in which a server might find another request than we do.
var errBadRequest = errors.New("it is not a well-formed HTTP request")

// relayHTTP passes on plain HTTP byte for byte, and checks the host of each
// request, not only the first. Replies flow back unread. Unless certain, what the
// guest says may be another protocol, which passes unchecked.
func (s *stream) relayHTTP(ctx context.Context, in *bufio.Reader, certain bool) error {
	switch err := s.relayRequests(ctx, in, certain); {
	case errors.Is(err, errBadRequest):
		return s.refuse(errBadRequest.Error())
	case errors.Is(err, io.EOF), errors.Is(err, errServerGone):
		splice.End(s.server)
		return nil
	default:
		return err
	}
}

func (s *stream) relayRequests(ctx context.Context, in *bufio.Reader, certain bool) error {
	for {
		var passed []byte
		if !certain {
			var err error
			switch passed, err = passFirstLine(serverWriter{s.server}, in); {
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
		// If the server declined an upgrade, another request follows.
		certain = request.Header.Get("Upgrade") == "" || !s.mayLeaveHTTP(in)
	}
}

// mayLeaveHTTP reports whether what follows an upgrade may be another protocol.
// Where names must agree on a web port, that is only HTTP/2 or a WebSocket frame,
// whose mask bit no request has.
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

// relayRequest returns io.EOF when the guest has no more to say. passed is the
// start of the request that the server has already.
func (s *stream) relayRequest(ctx context.Context, in *bufio.Reader, passed []byte) (*http.Request, error) {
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

// readHead reads a request up to its body. begun is the start of its first line.
func readHead(in *bufio.Reader, begun []byte) ([]byte, *http.Request, error) {
	head, err := readLines(in, begun)
	for blank := 0; err == nil && isBlank(head) && blank < 2; blank++ {
		head, err = readLines(in, nil) // some clients end a body with a line break too many
	}
	if err != nil {
		return nil, nil, err
	}
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(head)))
	if err != nil || request.ProtoMajor != 1 {
		return nil, nil, errBadRequest
	}
	// net/http settles these disagreements one way, and the server may another.
	var lengths int
	for line := range strings.Lines(strings.ToLower(string(head))) {
		name, value, _ := strings.Cut(line, ":")
		switch {
		case line[0] == ' ' || line[0] == '\t' || strings.Contains(strings.TrimSuffix(line, "\r\n"), "\r"):
			return nil, nil, errBadRequest
		case strings.TrimSpace(name) == "host" && !strings.EqualFold(strings.TrimSpace(value), request.Host):
			return nil, nil, errBadRequest
		case strings.TrimSpace(name) == "transfer-encoding" && len(request.TransferEncoding) == 0:
			return nil, nil, errBadRequest
		case strings.TrimSpace(name) == "content-length" || name == "transfer-encoding":
			if lengths++; lengths > 1 || name != strings.TrimSpace(name) {
				return nil, nil, errBadRequest
			}
		}
	}
	return head, request, nil
}

// readLines adds to lines up to and including a blank line.
func readLines(in *bufio.Reader, lines []byte) ([]byte, error) {
	for start := 0; len(lines) <= maxHeadSize; {
		part, err := in.ReadSlice('\n')
		lines = append(lines, part...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
		case err == io.EOF && len(lines) > 0:
			return nil, errBadRequest
		case err != nil:
			return nil, err
		case isBlank(lines[start:]):
			return lines, nil
		default:
			start = len(lines)
		}
	}
	return nil, errBadRequest
}

func isBlank(line []byte) bool { return string(line) == "\r\n" || string(line) == "\n" }

// copyChunks copies a chunked body with its trailers. It drops chunk extensions,
// on whose end parsers differ.
func copyChunks(out io.Writer, in *bufio.Reader) error {
	for {
		line, err := in.ReadSlice('\n')
		if err != nil {
			return err
		}
		digits, _, _ := strings.Cut(strings.TrimSpace(string(line)), ";")
		size, err := strconv.ParseUint(digits, 16, 62)
		if err != nil {
			return errBadRequest
		}
		if size == 0 {
			trailers, err := readLines(in, nil)
			if err != nil {
				return err
			}
			if bytes.Count(trailers, []byte("\r\n")) != bytes.Count(trailers, []byte("\n")) {
				return errBadRequest
			}
			_, err = fmt.Fprintf(out, "0\r\n%s", trailers)
			return err
		}
		if _, err := fmt.Fprintf(out, "%x\r\n", size); err != nil {
			return err
		}
		if _, err := io.CopyN(out, in, int64(size)); err != nil {
			return err
		}
		if end, err := in.Peek(2); err != nil || string(end) != "\r\n" {
			return errBadRequest
		}
		if _, err := io.CopyN(out, in, 2); err != nil {
			return err
		}
	}
}

// errServerGone tells a server that stopped listening, whose reply may still be
// on its way, from a guest that failed.
var errServerGone = errors.New("the server closed the connection")

type serverWriter struct{ io.Writer }

func (w serverWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if err != nil {
		err = errServerGone
	}
	return n, err
}
