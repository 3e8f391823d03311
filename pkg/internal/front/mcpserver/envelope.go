package mcpserver

import (
	"encoding/json"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mirage/mirage/pkg/internal/front/access/load"
)

// envelope is what a refusal has to know of a message.
type envelope struct {
	ID     mcp.RequestId `json:"id"`
	Method string        `json:"method"`
}

func (e envelope) isRequest() bool { return e.Method != "" && !e.ID.IsNil() }

// message finds the envelope of a message while that is received.
type message struct {
	*load.Message
	scanner envelopeScanner
}

func (m *message) Write(chunk []byte) (int, error) {
	m.scanner.scan(chunk)
	return m.Message.Write(chunk)
}

// envelope returns the id and method of a message that has been read to its end. If the top
// level was too long for the scanner, it decodes the whole text. Otherwise a padded request
// would not be recognized, and would escape the limits.
func (m *message) envelope() envelope {
	if m.scanner.isCut() {
		return decodeEnvelope(m.Text())
	}
	return m.scanner.envelope()
}

const maxEnvelopeSize = 64 << 10

// envelopeScanner finds the envelope of a message that is too large to keep, or too
// damaged to decode. The official clients put the id after the arguments, so it takes in all
// of the message, and keeps only the top level: {"method":"x","params":{},"id":1}.
type envelopeScanner struct {
	top               []byte
	depth             int
	inString, escaped bool
}

func (s *envelopeScanner) scan(chunk []byte) {
	for _, c := range chunk {
		depthBefore := s.depth
		switch {
		case s.escaped:
			s.escaped = false
		case s.inString:
			s.escaped = c == '\\'
			s.inString = c != '"'
		case c == '"':
			s.inString = true
		case c == '{' || c == '[':
			s.depth++
		case c == '}' || c == ']':
			s.depth--
		case c == ' ' || c == '\t' || c == '\r' || c == '\n':
			continue
		}
		if min(depthBefore, s.depth) <= 1 && !s.isCut() {
			s.top = append(s.top, c)
		}
	}
}

// isCut reports whether the top level was too long to keep.
func (s *envelopeScanner) isCut() bool { return len(s.top) >= maxEnvelopeSize }

// envelope returns the zero value if the top level is no message either.
func (s *envelopeScanner) envelope() envelope {
	return decodeEnvelope(s.top)
}

func decodeEnvelope(text []byte) envelope {
	var found envelope
	if json.Unmarshal(text, &found) != nil {
		return envelope{}
	}
	return found
}
