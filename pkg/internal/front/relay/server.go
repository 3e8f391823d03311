package relay

import (
	"context"
	"encoding/gob"
	"io"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// Serve answers the calls on conn until it or ctx ends. It believes what a
// request says of its client, so whoever accepts a connection from elsewhere
// wraps caller to set that.
func Serve(ctx context.Context, conn io.ReadWriteCloser, caller op.Caller) error {
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return err
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	defer session.Close()
	for {
		stream, err := session.AcceptStreamWithContext(ctx)
		if err != nil {
			return nil //nolint:nilerr // the caller has hung up
		}
		calls.Go(func() {
			defer panics.Log()
			defer stream.Close()
			answer(ctx, stream, caller)
		})
	}
}

func answer(ctx context.Context, stream io.ReadWriter, caller op.Caller) {
	in, out := gob.NewDecoder(stream), &sender{encoder: gob.NewEncoder(stream)}
	var opening request
	if in.Decode(&opening) != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ctx = progress.With(ctx, func(event progress.Event) { _ = send(out, toCaller{Progress: &event}) })
	ctx = context.WithValue(ctx, callerKey{}, out)

	stdin := &input{out: out, frames: make(chan toCallee, 1), done: ctx.Done()}
	events := make(chan op.Event, 16)
	go func() {
		defer panics.Log()
		defer cancel()
		for {
			var frame toCallee
			if in.Decode(&frame) != nil {
				return
			}
			if frame.Event != nil {
				offer(events, *frame.Event)
			} else {
				offer(stdin.frames, frame)
			}
		}
	}()

	req := op.Request{Op: opening.Op, Args: opening.Args, Client: opening.Client, Host: opening.Host, Ticket: opening.Ticket}
	if opening.Streams {
		req.Streams = &op.Streams{Events: events, Size: opening.Size, Begins: func() { _ = send(out, toCaller{Begins: true}) }}
		if opening.Output {
			req.Streams.Stdout, req.Streams.Stderr = output{out, false}, output{out, true}
		}
		if opening.Stdin {
			req.Streams.Stdin = stdin
		}
	}
	result, err := caller.Call(ctx, req)
	if err != nil {
		_ = send(out, toCaller{Error: errdefs.From(err)})
		return
	}
	_ = send(out, toCaller{Result: &result})
}

// offer drops what nobody is taking, so that a hang-up is always noticed.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

type output struct {
	out    *sender
	stderr bool
}

func (o output) Write(p []byte) (int, error) {
	frame := toCaller{Stdout: p}
	if o.stderr {
		frame = toCaller{Stderr: p}
	}
	if err := send(o.out, frame); err != nil {
		return 0, err
	}
	return len(p), nil
}

// input fetches the caller's stdin a chunk at a time.
type input struct {
	out    *sender
	frames chan toCallee
	done   <-chan struct{}
	last   toCallee
}

func (i *input) Read(p []byte) (int, error) {
	for len(i.last.Input) == 0 {
		if i.last.InputError != nil {
			return 0, i.last.InputError
		}
		if i.last.InputEnd {
			return 0, io.EOF
		}
		if err := send(i.out, toCaller{WantInput: true}); err != nil {
			return 0, err
		}
		select {
		case i.last = <-i.frames:
		case <-i.done:
			return 0, io.ErrUnexpectedEOF
		}
	}
	n := copy(p, i.last.Input)
	i.last.Input = i.last.Input[n:]
	return n, nil
}
