package op

import (
	"bytes"
	"context"
	"encoding/json"
	"io"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Caller runs operations: in this process, in a worker, or on another host.
type Caller interface {
	Call(ctx context.Context, req Request) (Result, error)
}

// CallerFunc lets a function be a Caller.
type CallerFunc func(ctx context.Context, req Request) (Result, error)

// Call calls f.
func (f CallerFunc) Call(ctx context.Context, req Request) (Result, error) { return f(ctx, req) }

// Request is one call of an operation.
type Request struct {
	Op     string
	Args   json.RawMessage
	Client Client
	// Streams is nil unless the caller is attached, as a person's terminal or pipes are.
	Streams *Streams
	// AlreadySwept marks the later calls of a command that makes one for each of many names.
	// They skip the search for garbage, which reads every VM that has a time to live.
	AlreadySwept bool

	// The rest concerns a fleet.

	// Host is the host that the caller has chosen, if any.
	Host string
	// Ticket is the room that the front has booked for the call.
	Ticket json.RawMessage
	// FrontFiles says that the paths of a run's copies are the front's.
	FrontFiles bool
	// Ask, if set, lets whoever runs the call put a question to the caller.
	Ask func(ctx context.Context, question json.RawMessage) (answer json.RawMessage, err error)
	// Front is set by a host's endpoint. It never travels.
	Front Front
}

// Streams connects a command to its caller while it runs.
type Streams struct {
	// Stdin is nil when the command gets no input.
	Stdin io.Reader
	// Stdout and Stderr are nil when the output is wanted in the result.
	Stdout, Stderr io.Writer
	// Events is nil when there will be none.
	Events <-chan Event
	// Size is the size of the caller's terminal, if it has one.
	Size Event
	// SSHModes is set if that is the terminal of an SSH client. See wire.Exec.
	SSHModes []byte
	// Begins, if set, is called when the command is about to take Events, and
	// before the call returns.
	Begins func()
	// Started, if set, gets the id of the command's process in its guest, once and before any
	// output. It is not called for a program that could not start, nor for an older agent.
	Started func(pid int)
}

// HasInput reports whether the caller is attached and sends input.
func (s *Streams) HasInput() bool { return s != nil && s.Stdin != nil }

// TakesOutput reports whether the caller is attached and takes the output as it comes.
func (s *Streams) TakesOutput() bool { return s != nil && s.Stdout != nil }

// Event is a terminal's new size, or a signal for the command.
type Event struct {
	Rows    int
	Columns int
	Signal  string
}

// Invoke calls an operation through caller. req supplies all but Op and Args.
func Invoke[Args, Out any](
	ctx context.Context, caller Caller, req Request, operation api.Operation[Args, Out], args Args,
) (Out, error) {
	var out Out
	encoded, err := json.Marshal(args)
	if err != nil {
		return out, err
	}
	if lostBytes(encoded) {
		return out, errdefs.New(api.CodeInvalidArgument, "an argument is not UTF-8").
			WithHint("Rename the file, or name its folder. " +
				"In a guest, `mirage exec` takes any bytes, as for mv or sed.")
	}
	req.Op = operation.Name()
	req.Args = encoded
	result, err := caller.Call(ctx, req)
	if err != nil {
		return out, err
	}
	if attachment := attachmentOf(&out); attachment != nil {
		attachment.Picture = result.Picture
	}
	err = json.Unmarshal(result.Value, &out)
	return out, err
}

// lostBytes reports whether json.Marshal has replaced bytes that were not UTF-8, after
// which a path would name another file. It writes an escape for each of those, and a
// real U+FFFD as it is.
func lostBytes(encoded []byte) bool {
	withoutBackslashes := bytes.ReplaceAll(encoded, []byte(`\\`), nil)
	return bytes.Contains(withoutBackslashes, []byte(`\ufffd`))
}

// As returns a caller whose calls are all those of one client.
func As(caller Caller, client Client) Caller {
	return CallerFunc(func(ctx context.Context, req Request) (Result, error) {
		req.Client = client
		return caller.Call(ctx, req)
	})
}

// Await is Invoke for a face that cannot hand its user a job: it waits, however long the call
// takes. caller supplies the client, as one from As does.
func Await[Args, Out any](
	ctx context.Context, caller Caller, operation api.Operation[Args, Out], args Args,
) (Out, error) {
	// A call whose caller is attached never goes on without it.
	return Invoke(ctx, caller, Request{Streams: &Streams{}}, operation, args)
}
