package filesystem

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// watch is a call of file_watch that is under way.
type watch struct {
	// events is closed when the call has ended. err then says why.
	events chan api.FileEvent
	err    error
	// Each value on syncs asks for an event api.FileSynced.
	syncs chan struct{}
	stop  context.CancelFunc
}

// startWatch begins a watch that lasts until it is stopped or ctx ends.
func startWatch(ctx context.Context, sandbox envd.Sandbox, request watchRequest) *watch {
	ctx, stop := context.WithCancel(ctx)
	w := &watch{events: make(chan api.FileEvent), syncs: make(chan struct{}, 1), stop: stop}
	args := api.FileWatchArgs{
		Name:        sandbox.VM,
		Path:        sandbox.Resolve(request.Path),
		Recursive:   request.Recursive,
		Details:     request.IncludeEntry,
		FileUserArg: userOf(sandbox),
	}
	lines, output := io.Pipe()
	streams := &op.Streams{Stdin: syncReader{syncs: w.syncs, done: ctx.Done()}, Stdout: output}
	go func() {
		_ = output.CloseWithError(panics.Catch(func() error {
			_, err := op.Invoke(ctx, sandbox.Caller, op.Request{Streams: streams}, api.FileWatch, args)
			return err
		}))
	}()
	go func() {
		defer close(w.events)
		defer lines.Close()
		defer stop()
		w.err = panics.Catch(func() error { return w.decode(ctx, lines) })
	}()
	return w
}

// decode passes on each event, until the call ends.
func (w *watch) decode(ctx context.Context, lines io.Reader) error {
	decoder := json.NewDecoder(lines)
	for {
		var change api.FileEvent
		if err := decoder.Decode(&change); err != nil {
			// The call only knows that it was cancelled, and not that a deadline has passed.
			return cmp.Or(ctx.Err(), err)
		}
		select {
		case w.events <- change:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// awaitStart returns once no change can be missed.
func (w *watch) awaitStart() error {
	if _, ok := <-w.events; !ok {
		return w.err
	}
	return nil
}

// syncReader is the input of file_watch: a byte for each value on syncs.
type syncReader struct{ syncs, done <-chan struct{} }

func (r syncReader) Read(p []byte) (int, error) {
	select {
	case <-r.syncs:
		return copy(p, "\n"), nil
	case <-r.done:
		return 0, io.EOF
	}
}

func watchDir(
	ctx context.Context, sandbox envd.Sandbox,
	request *connect.Request[watchRequest], stream *connect.ServerStream[watchReply],
) error {
	w := startWatch(ctx, sandbox, *request.Msg)
	defer w.stop()
	if err := w.awaitStart(); err != nil {
		return err
	}
	keepalive := time.NewTicker(keepaliveInterval(request.Header().Get("Keepalive-Ping-Interval")))
	defer keepalive.Stop()
	err := stream.Send(&watchReply{Start: &envd.Empty{}})
	for err == nil {
		select {
		case change, ok := <-w.events:
			if !ok {
				return w.err
			}
			if change.Type != api.FileSynced {
				err = stream.Send(&watchReply{Filesystem: new(eventOf(change))})
			}
		case <-keepalive.C:
			err = stream.Send(&watchReply{Keepalive: &envd.Empty{}})
		}
	}
	return err
}

func keepaliveInterval(header string) time.Duration {
	seconds, err := strconv.ParseUint(header, 10, 16)
	if err != nil || seconds == 0 {
		return 50 * time.Second
	}
	return time.Duration(seconds) * time.Second
}
