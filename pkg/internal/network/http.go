package network

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/splice"
)

const maxHeadSize = 128 << 10

// errBadRequest marks bytes in which a server might find another request than we do.
var errBadRequest = errors.New("it is not a well-formed HTTP/1 request")

// relayRequests passes on plain HTTP byte for byte, and checks the host of each
// request, not only the first. Replies flow back unread.
func (s *stream) relayRequests(ctx context.Context, in *bufio.Reader) error {
	for {
		request, err := s.relayRequest(ctx, in)
		switch {
		case errors.Is(err, errBadRequest):
			return s.refuse(errBadRequest.Error())
		case errors.Is(err, io.EOF), errors.Is(err, errServerGone):
			splice.End(s.server)
			return nil
		case err != nil:
			return err
		case request.Header.Get("Upgrade") == "" || s.httpProxy() != nil:
			continue
		}
		// If the server declined the upgrade, another request follows.
		if left, err := s.leftHTTP(in); err != nil {
			return err
		} else if left {
			return s.relayRest(ctx, in)
		}
	}
}

// leftHTTP reports whether what follows an upgrade is another protocol. Where
// names must agree on a web port, that is only HTTP/2 or a WebSocket frame, whose
// mask bit no request has: a server takes far more for a request than sniff does.
func (s *stream) leftHTTP(in *bufio.Reader) (bool, error) {
	const preface, maskBit = "PRI * HTTP/2.0", 0x80
	if !s.byName || !s.onWebPort() {
		kind, err := sniff(in, false)
		return kind != speaksHTTP, err
	}
	start, _ := in.Peek(2) // reading the next request meets the same error
	if string(start) == preface[:2] {
		start, _ = in.Peek(len(preface))
		return string(start) == preface, nil
	}
	return len(start) == 2 && start[1]&maskBit != 0, nil
}

// relayRequest returns io.EOF when the guest has no more to say.
func (s *stream) relayRequest(ctx context.Context, in *bufio.Reader) (*http.Request, error) {
	head, request, err := readHead(in)
	if err != nil {
		return nil, err
	}
	host := (&url.URL{Host: request.Host}).Hostname()
	if host == "" {
		host = s.To.Addr().String()
	}
	if _, err := s.network.flows.claim(&s.flow, host); err != nil {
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
	if _, err := out.Write(head); err != nil {
		return nil, err
	}
	if len(request.TransferEncoding) > 0 {
		return request, copyChunks(out, in)
	}
	_, err = io.CopyN(out, in, request.ContentLength)
	return request, err
}

// readHead reads a request up to its body.
func readHead(in *bufio.Reader) ([]byte, *http.Request, error) {
	head, err := readLines(in)
	for blank := 0; err == nil && isBlank(head) && blank < 2; blank++ {
		head, err = readLines(in) // some clients end a body with a line break too many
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

// readLines reads up to and including a blank line.
func readLines(in *bufio.Reader) ([]byte, error) {
	var lines []byte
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
			trailers, err := readLines(in)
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
