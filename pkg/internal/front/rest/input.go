package rest

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// maxInputLine has room for 512 KiB of input in base64.
const maxInputLine = 1 << 20

// lineReader reads up to the end of one line.
type lineReader struct {
	source *bufio.Reader
	ended  bool
}

func (l *lineReader) Read(p []byte) (int, error) {
	if l.ended {
		return 0, io.EOF
	}
	if _, err := l.source.Peek(1); err != nil {
		return 0, err
	}
	piece, _ := l.source.Peek(min(len(p), l.source.Buffered()))
	if end := bytes.IndexByte(piece, '\n'); end >= 0 {
		piece = piece[:end+1]
		l.ended = true
	}
	return l.source.Discard(copy(p, piece))
}

// receiveInput passes on the lines that follow the arguments, no faster than the call takes
// them. A line that is wrong, or a request that breaks off, cancels the call.
func receiveInput(
	ctx context.Context, cancel context.CancelCauseFunc, lines io.Reader,
) (io.Reader, <-chan op.Event) {
	stdin, feed := io.Pipe()
	// Events that come before the command begins wait here, and hold up no input.
	events := make(chan op.Event, 16)
	context.AfterFunc(ctx, func() { feed.CloseWithError(context.Cause(ctx)) })
	go func() {
		if err := panics.Catch(func() error { return forwardInput(ctx, lines, feed, events) }); err != nil {
			cancel(err)
		}
	}()
	return stdin, events
}

func forwardInput(ctx context.Context, lines io.Reader, stdin io.WriteCloser, events chan<- op.Event) error {
	scanner := bufio.NewScanner(lines)
	scanner.Buffer(nil, maxInputLine)
	for scanner.Scan() {
		input, event, err := parseInput(scanner.Bytes())
		if err != nil {
			return err
		}
		if len(input.Stdin) > 0 {
			if _, err := stdin.Write(input.Stdin); err != nil {
				return errdefs.New(api.CodeInvalidArgument, "stdin came after eof").WithHint("Send eof last.")
			}
		}
		if input.EOF {
			_ = stdin.Close() // closing a pipe cannot fail
		}
		if event == (op.Event{}) {
			continue
		}
		select {
		case events <- event:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return errdefs.New(api.CodeInvalidArgument, "a line of input is longer than 1 MiB").
			WithHint("Send the input in pieces of at most 512 KiB.")
	case err != nil:
		// Input that was cut must not pass for complete.
		return err
	}
	return stdin.Close()
}

// parseInput reads one line. The event is zero unless the line has a signal or a size.
func parseInput(line []byte) (input api.StreamInput, event op.Event, err error) {
	line = bytes.TrimSpace(line)
	if len(line) == 0 {
		return input, event, nil
	}
	const usage = "Send one JSON object on each line, with one of stdin in base64, eof, signal and size."
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&input); err != nil {
		return input, event, errdefs.New(api.CodeInvalidArgument, "a line of input: %.200s", err).WithHint(usage)
	}
	switch {
	case decoder.InputOffset() < int64(len(line)), input.Signal != "" && input.Size != nil:
		err = errdefs.New(api.CodeInvalidArgument, "a line of input has more than one thing").WithHint(usage)
	case input.Size != nil:
		event, err = resizeEvent(*input.Size)
	default:
		event.Signal = input.Signal
	}
	return input, event, err
}

func resizeEvent(size api.TerminalSize) (op.Event, error) {
	if min(size.Rows, size.Columns) < 1 || max(size.Rows, size.Columns) > math.MaxUint16 {
		return op.Event{}, errdefs.New(api.CodeInvalidArgument,
			"a terminal cannot have %d rows and %d columns", size.Rows, size.Columns).
			WithHint("Give both rows and columns, from 1 to %d.", math.MaxUint16)
	}
	return op.Event{Rows: size.Rows, Columns: size.Columns}, nil
}
