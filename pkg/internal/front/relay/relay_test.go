package relay

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

type callerFunc func(context.Context, op.Request) (op.Result, error)

func (f callerFunc) Call(ctx context.Context, req op.Request) (op.Result, error) { return f(ctx, req) }

func connect(t *testing.T, callee callerFunc) (*Client, net.Conn) {
	near, far := net.Pipe()
	go func() { _ = Serve(t.Context(), far, callee) }()
	client, err := NewClient(near)
	if err != nil {
		t.Fatal(err)
	}
	return client, far
}

func TestStreamsProgressAndErrorsCross(t *testing.T) {
	client, _ := connect(t, func(ctx context.Context, req op.Request) (op.Result, error) {
		progress.Begin(ctx, req.Op, 0)
		if _, err := io.Copy(req.Streams.Stdout, req.Streams.Stdin); err != nil {
			return op.Result{}, err
		}
		_, _ = io.WriteString(req.Streams.Stderr, (<-req.Streams.Events).Signal)
		return op.Result{}, errdefs.New(api.CodeTimeout, "late").WithHint("Hurry, %s.", req.Client.Name)
	})
	input, events := bytes.Repeat([]byte{0, 0xff, 1}, inputChunk), make(chan op.Event, 1)
	events <- op.Event{Signal: "SIGINT"}
	var stdout, stderr bytes.Buffer
	var step string
	_, err := client.Call(progress.With(t.Context(), func(e progress.Event) { step = e.Step }), op.Request{
		Op: "copy", Client: op.Client{Name: "agent"},
		Streams: &op.Streams{Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr, Events: events},
	})
	if e := errdefs.From(err); e.Code != api.CodeTimeout || e.Hint != "Hurry, agent." || !e.Retryable {
		t.Errorf("error %+v", e)
	}
	if !bytes.Equal(stdout.Bytes(), input) || stderr.String() != "SIGINT" || step != "copy" {
		t.Errorf("%d bytes, stderr %q, step %q", stdout.Len(), &stderr, step)
	}
}

func TestInputThatFailsDoesNotJustEnd(t *testing.T) {
	client, _ := connect(t, func(_ context.Context, req op.Request) (op.Result, error) {
		_, err := io.ReadAll(req.Streams.Stdin)
		return op.Result{Value: []byte("{}")}, err
	})
	stdin := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errdefs.New(api.CodeCorrupt, "bad block")))
	if _, err := client.Call(t.Context(), op.Request{Streams: &op.Streams{Stdin: stdin}}); !errdefs.Is(err, api.CodeCorrupt) {
		t.Errorf("got %v", err)
	}
}

func TestEitherEndMayLeave(t *testing.T) {
	began, ended := make(chan bool), make(chan bool, 2)
	client, far := connect(t, func(ctx context.Context, _ op.Request) (op.Result, error) {
		began <- true
		<-ctx.Done()
		ended <- true
		return op.Result{}, ctx.Err()
	})
	ctx, cancel := context.WithCancel(t.Context())
	for i, leave := range []func(){cancel, func() { _ = far.Close() }} {
		go func() {
			<-began
			leave()
		}()
		_, err := client.Call(ctx, op.Request{})
		if want := []api.Code{api.CodeCancelled, api.CodeUnavailable}[i]; !errdefs.Is(err, want) {
			t.Errorf("got %v, want %s", err, want)
		}
		<-ended
		ctx = t.Context()
	}
}
