package netstack

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// errBadRequest refuses bytes that a server might parse differently than Mirage does, and so
// find a request for another host in them.
var errBadRequest = errors.New("it is not a well-formed HTTP request")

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
	if isAmbiguous(head, request) {
		return nil, nil, errBadRequest
	}
	return head, request, nil
}

// isAmbiguous reports whether a server could take a request's host or length differently than
// net/http has taken them from head.
func isAmbiguous(head []byte, request *http.Request) bool {
	var lengthHeaders int
	for line := range strings.Lines(strings.ToLower(string(head))) {
		isFolded := line[0] == ' ' || line[0] == '\t'
		hasStrayReturn := strings.Contains(strings.TrimSuffix(line, "\r\n"), "\r")
		if isFolded || hasStrayReturn {
			return true
		}
		rawName, value, _ := strings.Cut(line, ":")
		name := strings.TrimSpace(rawName)
		switch {
		case name == "host" && !strings.EqualFold(strings.TrimSpace(value), request.Host):
			return true
		case name == "transfer-encoding" && len(request.TransferEncoding) == 0:
			return true
		case name == "content-length" || rawName == "transfer-encoding":
			lengthHeaders++
			if lengthHeaders > 1 || rawName != name {
				return true
			}
		}
	}
	return false
}

// readLines adds to lines up to and including a blank line.
func readLines(in *bufio.Reader, lines []byte) ([]byte, error) {
	start := 0 // of the current line
	for len(lines) <= maxHeadSize {
		part, err := in.ReadSlice('\n')
		lines = append(lines, part...)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			// The line goes on in the next part.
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
			return copyLastChunk(out, in)
		}
		if err := copyChunk(out, in, int64(size)); err != nil {
			return err
		}
	}
}

// copyChunk copies a chunk whose size line has been read.
func copyChunk(out io.Writer, in *bufio.Reader, size int64) error {
	if _, err := fmt.Fprintf(out, "%x\r\n", size); err != nil {
		return err
	}
	if _, err := io.CopyN(out, in, size); err != nil {
		return err
	}
	if end, err := in.Peek(2); err != nil || string(end) != "\r\n" {
		return errBadRequest
	}
	_, err := io.CopyN(out, in, 2)
	return err
}

// copyLastChunk copies the empty chunk that ends a body, and the trailers after it.
func copyLastChunk(out io.Writer, in *bufio.Reader) error {
	trailers, err := readLines(in, nil)
	if err != nil {
		return err
	}
	// Parsers differ on whether a bare line feed ends a line.
	if bytes.Count(trailers, []byte("\r\n")) != bytes.Count(trailers, []byte("\n")) {
		return errBadRequest
	}
	_, err = fmt.Fprintf(out, "0\r\n%s", trailers)
	return err
}
