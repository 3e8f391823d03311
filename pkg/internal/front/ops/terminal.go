package ops

import (
	"cmp"
	"context"
	"math"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// rewritten returns a copy with change applied to each text that may hold any bytes.
func (a CommandArgs) rewritten(change func(string) string) CommandArgs {
	a.Command, a.Cwd, a.Argv, a.Env = change(a.Command), change(a.Cwd), slices.Clone(a.Argv), slices.Clone(a.Env)
	for _, list := range [][]string{a.Argv, a.Env} {
		for i, text := range list {
			list[i] = change(text)
		}
	}
	return a
}

// Portable returns the arguments in a form that survives JSON, which would
// replace every byte that is not UTF-8.
func (a CommandArgs) Portable() CommandArgs {
	if utf8.ValidString(strings.Join(slices.Concat(a.Argv, a.Env, []string{a.Command, a.Cwd}), " ")) {
		return a
	}
	a.Escaped = true
	return a.rewritten(url.PathEscape)
}

// unescaped undoes Portable.
func (a CommandArgs) unescaped() (_ CommandArgs, err error) {
	if !a.Escaped {
		return a, nil
	}
	a = a.rewritten(func(text string) string {
		exact, malformed := url.PathUnescape(text)
		err = cmp.Or(err, malformed)
		return exact
	})
	return a, err
}

// exec is the command as the guest takes it.
func (a CommandArgs) exec(streams *op.Streams) (exec wire.Exec, err error) {
	a, err = a.unescaped()
	if err != nil {
		return exec, errdefs.New(api.CodeInvalidArgument, "with escaped, each %% must begin a byte: %w", err).WithHint("Write a percent sign as %%25.")
	}
	exec = wire.Exec{
		Command: a.Command, Argv: a.Argv, Env: a.Env, Dir: a.Cwd, User: a.User,
		Timeout: time.Duration(*a.TimeoutS * float64(time.Second)),
	}
	if a.TTY {
		exec.Terminal = new(terminalSize(cmp.Or(streams, &op.Streams{}).Size))
	}
	return exec, nil
}

func terminalSize(event op.Event) wire.Size {
	if event.Rows <= 0 || event.Columns <= 0 {
		return wire.Size{Rows: 24, Columns: 80}
	}
	return wire.Size{Rows: uint16(min(event.Rows, math.MaxUint16)), Columns: uint16(min(event.Columns, math.MaxUint16))}
}

// attachControls tells the caller that its command begins, and passes on its
// resizes and signals until stop is called.
func attachControls(ctx context.Context, streams *op.Streams, stdio *agentclient.Stdio) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	if streams == nil || streams.Events == nil {
		return stop
	}
	resize, signals := make(chan wire.Size), make(chan wire.Signal)
	stdio.Resize, stdio.Signals = resize, signals
	go func() {
		defer panics.Log()
		for {
			select {
			case event, open := <-streams.Events:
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
	if streams.Begins != nil {
		streams.Begins()
	}
	return stop
}

func deliver[T any](ctx context.Context, to chan<- T, value T) {
	select {
	case to <- value:
	case <-ctx.Done():
	}
}
