package agentclient

import (
	"context"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Position is how far a host has followed a command. With it, another process can
// carry on, and no byte is lost or repeated in either direction.
type Position struct {
	// Output counts the bytes of stdout and stderr so far. Lost of them never came.
	Output, Lost int64
	// Pending is the input from the offset Input on. The command may have read some of it.
	Input   int64
	Pending []byte
	// InputEnded says that no input follows Pending.
	InputEnded bool
}

// Accept adds as much of data to the pending input as the window has room for, and
// returns how much that is. With last, the input ends once all of data is in.
func (p *Position) Accept(data []byte, last bool) (int, error) {
	if p.InputEnded {
		return 0, errdefs.New(api.CodeWrongState, "the command's input is closed").
			WithHint("An earlier call closed it with --eof (eof).")
	}
	n := min(len(data), max(wire.InputWindow-len(p.Pending), 0))
	p.Pending = append(p.Pending, data[:n]...)
	p.InputEnded = last && n == len(data)
	return n, nil
}

// Follower follows one command for any length of time, on one stream after another.
// Unlike Exec it leaves it to the caller when to look for the command again.
type Follower struct {
	run     execution
	signals chan wire.Signal
	resize  chan wire.Size
}

// maxQueuedControls bounds the signals, and the sizes, that wait for a stream.
const maxQueuedControls = 16

// NewFollower returns a follower of the command with that id.
func NewFollower(id string, at Position, stdout, stderr io.Writer) *Follower {
	in := &input{
		held:  at.Pending,
		start: at.Input,
		sent:  at.Input,
		taken: at.Input,
		ended: at.InputEnded,
	}
	in.changed.L = &in.mu
	signals := make(chan wire.Signal, maxQueuedControls)
	resize := make(chan wire.Size, maxQueuedControls)
	return &Follower{
		signals: signals,
		resize:  resize,
		run: execution{
			stdio: Stdio{Stdout: stdout, Stderr: stderr, Signals: signals, Resize: resize},
			request: wire.Attach{
				Exec:         wire.Exec{ID: id},
				Resume:       true,
				Stdin:        true,
				OutputOffset: at.Output,
			},
			input: in,
			lost:  at.Lost,
		},
	}
}

// OnStarted sets Stdio.Started. It must come before the first stream.
func (f *Follower) OnStarted(started func(pid int)) {
	f.run.stdio.Started = started
	f.run.request.WantsPID = true
}

// Stream follows a command until it ends, or until the stream does with wire.ErrBroken.
type Stream func() (wire.Exit, error)

// Start sends the command to the guest. The end of ctx kills it.
func (f *Follower) Start(ctx context.Context, c *Client, exec wire.Exec) (Stream, error) {
	exec.ID = f.run.request.Exec.ID
	request := wire.Attach{Exec: exec, Stdin: true, WantsPID: f.run.request.WantsPID}
	stream, err := begin(ctx, c, wire.CallExec, request)
	if err != nil {
		return nil, err
	}
	return func() (wire.Exit, error) { return f.run.follow(ctx, stream) }, nil
}

// Resume returns to a command that the guest has, and follows it as a Stream does.
// The end of ctx kills it.
func (f *Follower) Resume(ctx context.Context, c *Client) (wire.Exit, error) {
	f.run.request.InputOffset = f.run.input.rewind()
	stream, err := begin(ctx, c, wire.CallExec, f.run.request)
	if err != nil {
		return wire.Exit{}, err
	}
	exit, err := f.run.follow(ctx, stream)
	if errdefs.Is(err, api.CodeNotFound) {
		return exit, commandLost()
	}
	return exit, err
}

// Feed is Position.Accept for a command that is being followed. It does not wait.
func (f *Follower) Feed(data []byte, last bool) (n int, err error) {
	in := f.run.input
	in.update(func() {
		at := Position{Pending: in.held, InputEnded: in.ended}
		n, err = at.Accept(data, last)
		in.held = at.Pending
		in.ended = at.InputEnded
	})
	return n, err
}

// Kill asks the guest to kill the command and all it started. It does not wait.
func (f *Follower) Kill() { f.Signal("SIGKILL") }

// Signal has the guest send the command a signal. It does not wait, and reports false if
// too many are waiting for a stream already.
func (f *Follower) Signal(signal wire.Signal) bool { return offer(f.signals, signal) }

// Resize is Signal for a new size of the command's terminal.
func (f *Follower) Resize(size wire.Size) bool { return offer(f.resize, size) }

func offer[T any](queue chan<- T, value T) bool {
	select {
	case queue <- value:
		return true
	default:
		return false
	}
}

// Position returns how far the command has been followed. It may be called at any time.
func (f *Follower) Position() Position {
	f.run.receiving.Lock()
	defer f.run.receiving.Unlock()
	in := f.run.input
	in.mu.Lock()
	defer in.mu.Unlock()
	return Position{
		Output:     f.run.request.OutputOffset,
		Lost:       f.run.lost,
		Input:      in.start,
		Pending:    slices.Clip(in.held),
		InputEnded: in.ended,
	}
}
