// Package wire is the protocol between the host and the agent in a guest: how a
// session begins, how a call is framed, and the messages. Snapshots keep old
// agents alive, so a call is never renamed and fields are only ever appended.
// A message is encoded by the order of its struct's fields: never reorder them.
// docs/guest-protocol.md describes the bytes.
package wire

import (
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
)

// Call is the name of a call, typed with what it takes and what it returns.
type Call[Request, Reply any] string

// None is the request or the reply of a call that has nothing to say.
type None struct{}

// opening is the first frame of every stream.
type opening struct {
	Name    string
	Request []byte
}

// Begin opens the call on a new stream.
func (call Call[Request, Reply]) Begin(conn *Conn, request Request) error {
	return conn.send(kindCall, &opening{Name: string(call), Request: Marshal(&request)})
}

// Accept reads the name and the encoded request of the call on a new stream.
func (c *Conn) Accept() (name string, request []byte, err error) {
	var call opening
	err = c.receive(kindCall, &call)
	return call.Name, call.Request, err
}

// failure is an api.Error in transit.
type failure struct {
	Code          api.Code
	Message, Hint string
}

// Fail ends a call with err in place of its reply.
func (c *Conn) Fail(err error) error {
	classified := errdefs.From(err)
	return c.send(kindFailure, &failure{
		Code:    classified.Code,
		Message: classified.Message,
		Hint:    classified.Hint,
	})
}

func (f failure) err() error {
	return errdefs.New(f.Code.Class().Code, "%s", Printable(f.Message)).
		WithHint("%s", Printable(f.Hint))
}

// Printable makes a guest's words fit to show as Mirage's own: one line of
// bounded length that a terminal will not interpret.
func Printable(text string) string {
	const limit = 4096
	text = escape.Line(text[:min(len(text), limit+utf8.UTFMax)])
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return text
}
