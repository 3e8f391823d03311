package netstack

import (
	"bufio"
	"bytes"
	"io"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	// http2FirstLine is how a client begins, up to its first line feed.
	http2FirstLine  = "PRI * HTTP/2.0\r"
	frameHeaderSize = 9
	// A table of header fields starts at one size, and the server may allow more.
	initialTableSize = 4 << 10
	maxTableSize     = 64 << 10
)

// relayFrames passes on plain HTTP/2 from the end of its first line, and checks
// the host of each request.
func (s *stream) relayFrames(in *bufio.Reader) error {
	out := serverWriter{s.server}
	rest := strings.TrimPrefix(http2.ClientPreface, http2FirstLine)
	if start, _ := in.Peek(len(rest)); string(start) != rest {
		return errBadRequest
	}
	fields := hpack.NewDecoder(initialTableSize, nil)
	fields.SetAllowedMaxDynamicTableSize(maxTableSize)
	if _, err := io.CopyN(out, in, int64(len(rest))); err != nil {
		return err
	}
	for {
		start, err := in.Peek(frameHeaderSize)
		if err != nil {
			return err
		}
		header, _ := http2.ReadFrameHeader(bytes.NewReader(start)) // it is all there
		if header.Type == http2.FrameHeaders {
			err = s.relayHeaders(out, in, fields)
		} else {
			_, err = io.CopyN(out, in, frameHeaderSize+int64(header.Length))
		}
		if err != nil {
			return err
		}
	}
}

// relayHeaders holds back a HEADERS frame, and those that continue it, until each
// host that they name is checked.
func (s *stream) relayHeaders(out io.Writer, in io.Reader, fields *hpack.Decoder) error {
	var held bytes.Buffer
	framer := http2.NewFramer(nil, io.TeeReader(io.LimitReader(in, maxHeadSize), &held))
	framer.ReadMetaHeaders = fields
	framer.MaxHeaderListSize = maxHeadSize
	framer.SetMaxReadFrameSize(maxHeadSize)
	frame, err := framer.ReadFrame()
	headers, ok := frame.(*http2.MetaHeadersFrame)
	if err != nil || !ok || headers.Truncated {
		return errBadRequest
	}
	var hosts []string
	for _, field := range headers.Fields {
		if field.Name == ":authority" || field.Name == "host" {
			hosts = append(hosts, field.Value)
		}
	}
	isRequest := len(headers.PseudoFields()) > 0 // trailers have none
	if isRequest && hosts == nil {
		hosts = []string{""} // A request that names no host is checked by its address.
	}
	for _, host := range hosts {
		if err := s.claimHost(host); err != nil {
			return err
		}
	}
	_, err = held.WriteTo(out)
	return err
}
