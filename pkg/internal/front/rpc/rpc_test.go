package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/tests/rig"
)

func connect(t *testing.T, callee op.CallerFunc) (*Client, net.Conn) {
	near, far := net.Pipe()
	served := make(chan struct{})
	go func() {
		defer close(served)
		Serve(t.Context(), far, callee)
	}()
	client, err := NewClient(near)
	rig.Must(t, err)
	t.Cleanup(func() {
		_ = client.Close()
		<-served
	})
	return client, far
}

func TestARequestAndItsResultCrossWhole(t *testing.T) {
	sent := op.Request{
		Op:   "vm_exec",
		Args: bytes.Repeat([]byte("a"), 40<<20),
		Client: op.Client{
			Name:     "stdio:/caf\xe9",
			Profile:  "default",
			Dir:      "/caf\xe9",
			DirGiven: true,
			Program:  "editor",
			Token:    op.Token{SHA256: "a", Expires: 1, Settings: "b"},
		},
		AlreadySwept: true,
		Host:         "one",
		Ticket:       []byte("{}"),
		FrontFiles:   true,
	}
	// A field that is added to the request has to travel, or be listed here.
	crossesOtherwise := []string{"Streams", "Ask", "Front"}
	for field, value := range reflect.ValueOf(sent).Fields() {
		if value.IsZero() && !slices.Contains(crossesOtherwise, field.Name) {
			t.Errorf("the test does not set %s", field.Name)
		}
	}
	want := op.Result{Value: sent.Args, Picture: &api.Picture{MIME: "image/png", Data: []byte{0xff}}}
	client, _ := connect(t, func(_ context.Context, req op.Request) (op.Result, error) {
		rig.Equal(t, "the request is the same", reflect.DeepEqual(req, sent), true)
		return want, nil
	})
	got, err := client.Call(t.Context(), sent)
	rig.Must(t, err)
	rig.Equal(t, "the result is the same", reflect.DeepEqual(got, want), true)
}

func TestStreamsProgressAndErrorsCross(t *testing.T) {
	client, _ := connect(t, func(ctx context.Context, req op.Request) (op.Result, error) {
		progress.Begin(ctx, req.Op, 0)
		req.Streams.Begins()
		req.Streams.Started(42)
		rig.Equal(t, "the modes", string(req.Streams.SSHModes), "\x00")
		if _, err := io.Copy(req.Streams.Stdout, req.Streams.Stdin); err != nil {
			return op.Result{}, err
		}
		_, _ = io.WriteString(req.Streams.Stderr, (<-req.Streams.Events).Signal)
		return op.Result{}, errdefs.New(api.CodeTimeout, "caf\xe9").WithHint("Hurry, %s.", req.Client.Name)
	})
	input := bytes.Repeat([]byte{0, 0xff, 1}, chunkSize)
	events := make(chan op.Event, 1)
	events <- op.Event{Signal: "SIGINT"}
	var stdout, stderr bytes.Buffer
	var step string
	began := false
	pid := 0
	ctx := progress.With(t.Context(), func(event progress.Event) { step = event.Step })
	_, err := client.Call(ctx, op.Request{
		Op:     "copy",
		Client: op.Client{Name: "agent"},
		Streams: &op.Streams{
			Stdin:   bytes.NewReader(input),
			Stdout:  &stdout,
			Stderr:  &stderr,
			Events:  events,
			Begins:  func() { began = true },
			Started: func(started int) { pid = started },

			SSHModes: []byte{0},
		},
	})

	got := errdefs.From(err)
	if got.Code != api.CodeTimeout || got.Message != "caf\xe9" || got.Hint != "Hurry, agent." || !got.Retryable {
		t.Errorf("error %+v", got)
	}
	rig.Equal(t, "stdout is the input", bytes.Equal(stdout.Bytes(), input), true)
	rig.Equal(t, "stderr", stderr.String(), "SIGINT")
	rig.Equal(t, "the step", step, "copy")
	rig.Equal(t, "it began", began, true)
	rig.Equal(t, "the pid", pid, 42)
}

func TestInputThatFailsDoesNotJustEnd(t *testing.T) {
	client, _ := connect(t, func(_ context.Context, req op.Request) (op.Result, error) {
		_, err := io.ReadAll(req.Streams.Stdin)
		return op.Result{}, err
	})
	stdin := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errdefs.New(api.CodeCorrupt, "bad block")))
	_, err := client.Call(t.Context(), op.Request{Streams: &op.Streams{Stdin: stdin}})
	rig.Equal(t, "the code", errdefs.From(err).Code, api.CodeCorrupt)
}

func TestOutputThatNobodyTakesEndsTheCall(t *testing.T) {
	client, _ := connect(t, func(ctx context.Context, req op.Request) (op.Result, error) {
		_, _ = io.WriteString(req.Streams.Stdout, "text")
		<-ctx.Done()
		return op.Result{}, ctx.Err()
	})
	reader, writer := io.Pipe()
	rig.Must(t, reader.Close())
	_, err := client.Call(t.Context(), op.Request{Streams: &op.Streams{Stdout: writer}})
	rig.Equal(t, "the error is the writer's", errors.Is(err, io.ErrClosedPipe), true)
}

func TestEachQuestionGetsItsOwnAnswer(t *testing.T) {
	client, _ := connect(t, func(ctx context.Context, req op.Request) (op.Result, error) {
		var askers sync.WaitGroup
		for i := range 20 {
			askers.Go(func() {
				answer, err := req.Ask(ctx, op.Encode(i))
				if err != nil || string(answer) != strconv.Itoa(i)+"0" {
					t.Errorf("question %d got %s, %v", i, answer, err)
				}
			})
		}
		askers.Wait()
		_, err := req.Ask(ctx, nil)
		return op.Result{}, err
	})
	timesTen := func(_ context.Context, question json.RawMessage) (json.RawMessage, error) {
		if len(question) == 0 {
			return nil, errdefs.New(api.CodeDenied, "no")
		}
		return append(question, '0'), nil
	}
	_, err := client.Call(t.Context(), op.Request{Ask: timesTen})
	rig.Equal(t, "the code", errdefs.From(err).Code, api.CodeDenied)
}

func TestEitherEndMayLeave(t *testing.T) {
	for want, leave := range map[api.Code]func(cancel func(), far net.Conn){
		api.CodeCancelled:   func(cancel func(), _ net.Conn) { cancel() },
		api.CodeUnavailable: func(_ func(), far net.Conn) { _ = far.Close() },
	} {
		t.Run(string(want), func(t *testing.T) {
			began, ended := make(chan struct{}), make(chan struct{})
			client, far := connect(t, func(ctx context.Context, _ op.Request) (op.Result, error) {
				close(began)
				<-ctx.Done()
				close(ended)
				return op.Result{}, ctx.Err()
			})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go func() {
				<-began
				leave(cancel, far)
			}()
			_, err := client.Call(ctx, op.Request{})
			rig.Equal(t, "the code", errdefs.From(err).Code, want)
			<-ended
			if want == api.CodeUnavailable {
				rig.Eventually(t, "the client knows that it is closed", client.Closed)
			}
		})
	}
}
