package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
)

// stream is a call whose input and output flow while it runs.
type stream struct {
	ctx context.Context
	// cancel ends the call, and gives the reason.
	cancel context.CancelCauseFunc
	// input is nil for a call that takes none.
	input *io.PipeWriter
	body  io.ReadCloser
	lines *json.Decoder
}

// openStream returns once the call has reported something. The caller closes the stream.
// feed sends the call's input, in a goroutine of its own. It is nil for a call that takes none.
func (c *Client) openStream(ctx context.Context, operation string, args any, feed func(*stream)) (*stream, error) {
	encoded, err := encode(args)
	if err != nil {
		return nil, err
	}
	s := &stream{}
	s.ctx, s.cancel = c.bind(ctx)
	var request io.Reader = bytes.NewReader(encoded)
	requestType := jsonType
	if feed != nil {
		var input *io.PipeReader
		input, s.input = io.Pipe()
		// An input that is cut short must not look like one that has ended.
		context.AfterFunc(s.ctx, func() { s.input.CloseWithError(s.ctx.Err()) })
		request = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(request, input), input}
		requestType = api.StreamType
		go feed(s)
		answered := make(chan struct{})
		defer close(answered)
		go s.probeUntil(answered)
	}
	s.body, err = c.post(s.ctx, operation, requestType, api.StreamType, request)
	if err != nil {
		s.cancel(nil)
		return nil, err
	}
	s.lines = json.NewDecoder(s.body)
	return s, nil
}

// probeUntil sends an empty line each second. Over HTTP/1, net/http reports a connection that
// breaks before the answer only when the request has more to write.
func (s *stream) probeUntil(answered <-chan struct{}) {
	for {
		select {
		case <-answered:
			return
		case <-time.After(time.Second):
			_ = s.send(api.StreamInput{}) // the request reports the failure
		}
	}
}

// callOnStream runs a call to its end, and returns its answer.
func (c *Client) callOnStream(ctx context.Context, name string, args any, streams Streams) (json.RawMessage, error) {
	var feed func(*stream)
	if streams.Stdin != nil {
		feed = func(s *stream) { s.sendInput(streams.Stdin) }
	}
	s, err := c.openStream(ctx, name, args, feed)
	if err != nil {
		return nil, err
	}
	return s.finish(orDiscard(streams.Stdout), orDiscard(streams.Stderr))
}

// close cancels the call, unless it has ended.
func (s *stream) close() {
	s.cancel(nil)
	_ = s.body.Close() // nothing more is wanted of it
}

// send is safe for several goroutines, since a pipe does not mix its writes.
func (s *stream) send(input api.StreamInput) error {
	return json.NewEncoder(s.input).Encode(input)
}

// sendInput sends all of source and then its end. If source fails, so does the call.
func (s *stream) sendInput(source io.Reader) {
	buffer := make([]byte, 32<<10)
	for source != nil {
		n, err := source.Read(buffer)
		if n > 0 && s.send(api.StreamInput{Stdin: buffer[:n]}) != nil {
			return // the call has ended, and its output says how
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			s.cancel(api.NewError(api.CodeCancelled, "read the input: %w", err))
			return
		}
	}
	_ = s.send(api.StreamInput{EOF: true}) // as above
}

// next returns the next piece of output, or else the result.
func (s *stream) next() (api.StreamOutput, error) {
	for {
		var line api.StreamOutput
		err := s.lines.Decode(&line)
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF // a complete stream ends with a result or an error
		}
		switch {
		case err != nil:
			return api.StreamOutput{}, brokenOff(s.ctx, err)
		case line.Error != nil:
			return api.StreamOutput{}, line.Error
		case line.Result != nil || len(line.Stdout) > 0 || len(line.Stderr) > 0:
			return line, nil
		}
		if watch := watcherOf(s.ctx); watch != nil && line.Progress != nil {
			watch(*line.Progress)
		}
	}
}

// finish copies the rest of the output, closes the stream and returns the result.
func (s *stream) finish(stdout, stderr io.Writer) (json.RawMessage, error) {
	defer s.close()
	for {
		line, err := s.next()
		switch {
		case err != nil:
			return nil, err
		case line.Result != nil:
			return line.Result, nil
		case len(line.Stdout) > 0:
			_, err = stdout.Write(line.Stdout)
		default:
			_, err = stderr.Write(line.Stderr)
		}
		if err != nil {
			s.cancel(api.NewError(api.CodeCancelled, "write the output: %w", err))
			return nil, brokenOff(s.ctx, err)
		}
	}
}
