package ops

import (
	"context"
	"math"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// needsPlainTerminal reports whether a model reads what a command writes to its terminal.
// Redrawn lines would bury that text, and a pager would hold it up.
func needsPlainTerminal(client op.Client, streams *op.Streams, args api.CommandArgs) bool {
	return args.TTY && streams == nil && !client.IsPerson()
}

// withPlainTerminal puts its variables first, so that the caller's own win.
func withPlainTerminal(env []string) []string {
	return append([]string{"TERM=dumb", "PAGER=cat"}, env...)
}

func checkTerminalSize(size api.TerminalSize) error {
	if (size.Rows == 0) != (size.Columns == 0) {
		return errdefs.New(api.CodeInvalidArgument, "only one side of a terminal's size was given").
			WithHint("Give both rows and columns.")
	}
	return nil
}

// firstTerminalSize prefers the size in the arguments to that of the caller's own terminal.
func firstTerminalSize(streams *op.Streams, given api.TerminalSize) wire.Size {
	if streams == nil || given.Rows > 0 {
		return terminalSize(op.Event{Rows: given.Rows, Columns: given.Columns})
	}
	return terminalSize(streams.Size)
}

func terminalSize(event op.Event) wire.Size {
	if event.Rows <= 0 || event.Columns <= 0 {
		return wire.Size{Rows: 24, Columns: 80}
	}
	return wire.Size{
		Rows:    uint16(min(event.Rows, math.MaxUint16)),
		Columns: uint16(min(event.Columns, math.MaxUint16)),
	}
}

// forwardEvents passes a caller's resizes and signals on to a command, until stop is called.
func forwardEvents(ctx context.Context, events <-chan op.Event, stdio *agentclient.Stdio) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	if events == nil {
		return stop
	}
	resize := make(chan wire.Size)
	signals := make(chan wire.Signal)
	stdio.Resize = resize
	stdio.Signals = signals
	go func() {
		defer panics.Log()
		for {
			select {
			case event, open := <-events:
				switch {
				case !open:
					return
				case event.Signal != "":
					deliver(ctx, signals, wire.Signal(event.Signal))
				default:
					deliver(ctx, resize, terminalSize(event))
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return stop
}

func deliver[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}
