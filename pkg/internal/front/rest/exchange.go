package rest

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const jsonType = "application/json"

// exchange is one request and its answer.
type exchange struct {
	w          http.ResponseWriter
	r          *http.Request
	connection *http.ResponseController
	body       *requestBody

	// These are set once the client is known.
	client  op.Client
	render  hint.Reader
	message *load.Message
}

// newExchange returns an exchange that must be closed. upload reads the request's body.
func newExchange(w http.ResponseWriter, r *http.Request, upload io.Reader) *exchange {
	e := &exchange{w: w, r: r, connection: http.NewResponseController(w), body: &requestBody{source: upload}}
	e.render = hint.Person()
	e.body.ended.Store(r.ContentLength == 0)
	// Without this, net/http holds back an answer until the client has ended its input.
	_ = e.connection.EnableFullDuplex() // HTTP/1 and HTTP/2 both have it
	if r.ProtoMajor == 1 {
		// The next request cannot follow a body that was not read to its end: see begin.
		w.Header().Set("Connection", "close")
	}
	// A guest chooses much of what is sent, so no browser may run it and no cache keep it.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; sandbox")
	w.Header().Set("Cache-Control", "no-store")
	return e
}

// close makes sure that a client which is still sending gets the whole answer.
func (e *exchange) close() {
	if !e.body.ended.Load() {
		_ = e.connection.Flush() // the client may have left
	}
	e.body.discardRest(e.connection, e.r.Body)
}

// begin sends the status and the headers.
func (e *exchange) begin(status int, contentType string) {
	if e.body.ended.Load() {
		e.w.Header().Del("Connection")
	}
	e.w.Header().Set("Content-Type", contentType)
	e.w.WriteHeader(status)
}

func (e *exchange) sendJSON(status int, value json.RawMessage) {
	e.w.Header().Set("Content-Length", strconv.Itoa(len(value)+1))
	e.begin(status, jsonType)
	_, _ = e.w.Write(value) // the client may have left
	_, _ = io.WriteString(e.w, "\n")
}

// answer sends the outcome of a call as one JSON object.
func (e *exchange) answer(result op.Result, err error) {
	if err != nil {
		e.fail(err)
		return
	}
	e.sendJSON(statusOfResult(result), e.present(result))
}

// present returns a result with its hints rendered, and with its picture as a member.
func (e *exchange) present(result op.Result) json.RawMessage {
	value := e.render.Result(result.Value)
	if result.Picture == nil {
		return value
	}
	return escape.JSON(op.EditObject(value, func(members op.Members) {
		members[pictureMember] = op.Encode(result.Picture)
	}))
}

const pictureMember = "picture"

func (e *exchange) fail(err error) { e.failWith(statusOfError(errdefs.From(err)), err) }

func (e *exchange) failWith(status int, err error) {
	if status == http.StatusTooManyRequests {
		e.w.Header().Set("Retry-After", "1")
	}
	e.sendJSON(status, escape.JSON(op.Encode(e.render.Error(err))))
}

// allowOnly reports whether the request has one of the methods, and otherwise answers it.
func (e *exchange) allowOnly(methods ...string) bool {
	if slices.Contains(methods, e.r.Method) {
		return true
	}
	e.w.Header().Set("Allow", strings.Join(methods, ", "))
	e.failWith(http.StatusMethodNotAllowed,
		errdefs.New(api.CodeInvalidArgument, "this path does not take %.20s", e.r.Method).
			WithHint("Use %s.", strings.Join(methods, " or ")))
	return false
}
