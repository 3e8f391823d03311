package rest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"mime"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// serveCall answers POST /v1/TOOL. A body of any type but the stream's is taken for JSON, since
// curl calls it a form unless it is told otherwise.
func (s *Server) serveCall(e *exchange, name string) {
	var input *bufio.Reader
	var arguments io.Reader = e.body
	if namesStream(e.r.Header.Values("Content-Type")) {
		input = bufio.NewReader(e.body)
		arguments = &lineReader{source: input}
	}
	if !s.admit(e, arguments) {
		return
	}
	args, err := parseArguments(e.message.Text())
	if err != nil {
		e.fail(err)
		return
	}
	size, err := terminalSize(e.r.URL.RawQuery)
	if err != nil {
		e.fail(err)
		return
	}
	req := op.Request{Op: name, Args: args, Client: e.client}
	// Input is always answered with a stream. A client that leaves behind unread input is
	// noticed only by writing to it.
	if input == nil && !namesStream(e.r.Header.Values("Accept")) {
		e.answer(s.Caller.Call(e.r.Context(), req))
		return
	}
	req.Streams = &op.Streams{Size: size}
	s.callWithStreams(e, req, input)
}

// callWithStreams answers with lines. input is nil if the client sends none.
func (s *Server) callWithStreams(e *exchange, req op.Request, input *bufio.Reader) {
	ctx, cancel := context.WithCancelCause(e.r.Context())
	defer cancel(nil)
	output := &lineWriter{exchange: e, cancel: cancel}
	req.Streams.Stdout = outputWriter{lines: output}
	req.Streams.Stderr = outputWriter{lines: output, isStderr: true}
	req.Streams.Begins = output.sendEmpty
	if input != nil {
		// Input may pause for as long as a person thinks, so it has no deadline.
		e.body.source = e.r.Body
		req.Streams.Stdin, req.Streams.Events = receiveInput(ctx, cancel, input)
	}
	// A stream may be a shell that is open for days, which must not outlive its token.
	go output.beat(ctx, s.Heartbeat, func() error { return bearer.CheckRevoked(s.Home, e.client) })

	result, err := s.Caller.Call(progress.With(ctx, output.sendProgress), req)
	cause := context.Cause(ctx)
	if err != nil && (errdefs.Is(cause, api.CodeInvalidArgument) || errdefs.Is(cause, api.CodeDenied)) {
		err = cause // a bad line of input or a revoked token says more than that the call was cancelled
	}
	output.finish(result, err)
}

// namesStream reports whether the values of Accept or Content-Type have the stream's type.
func namesStream(values []string) bool {
	for value := range strings.SplitSeq(strings.Join(values, ","), ",") {
		mediaType, parameters, _ := mime.ParseMediaType(value)
		if mediaType == api.StreamType {
			weight, err := strconv.ParseFloat(parameters["q"], 64)
			return err != nil || weight > 0
		}
	}
	return false
}

// parseArguments returns the JSON object in a body.
func parseArguments(body []byte) (json.RawMessage, error) {
	// Windows' tools begin a file of UTF-8 with a byte-order mark.
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	const example = `Send the arguments as one JSON object, such as {"name": "dev"}.`
	switch {
	case len(body) == 0:
		return json.RawMessage("{}"), nil
	case !utf8.Valid(body):
		// Decoding would replace those bytes, and a path would then name another file.
		return nil, errdefs.New(api.CodeInvalidArgument, "the body is not UTF-8").
			WithHint("Send JSON in UTF-8, and not in UTF-16 or compressed.")
	case !json.Valid(body):
		err := json.Unmarshal(body, new(json.RawMessage))
		return nil, errdefs.New(api.CodeInvalidArgument, "the body is not JSON: %w", err).WithHint(example)
	case body[0] != '{':
		return nil, errdefs.New(api.CodeInvalidArgument, "the body is not a JSON object").WithHint(example)
	}
	return body, nil
}

// terminalSize reads the query of a call. An argument that was put there is refused, since the
// call would otherwise run without it.
func terminalSize(query string) (op.Event, error) {
	if query == "" {
		return op.Event{}, nil
	}
	members, err := parseQuery(query, terminalParameters())
	if err != nil {
		return op.Event{}, errdefs.From(err).
			WithHint("Send the arguments as JSON in the body. The query takes only a terminal's rows and columns.")
	}
	var size api.TerminalSize
	_ = json.Unmarshal(op.Encode(members), &size) // a number that does not fit stays zero
	return resizeEvent(size)
}

func terminalParameters() *jsonschema.Schema {
	parameters := op.Schema[api.TerminalSize]()
	parameters.Required = nil
	return parameters
}
