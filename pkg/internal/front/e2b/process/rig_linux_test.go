package process

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

// sandboxRig is a server for one sandbox, whose guest has busybox and no bash.
type sandboxRig struct {
	t      *testing.T
	caller op.Caller
	server *httptest.Server

	mu sync.Mutex
	// calls are the operations that the server has called.
	calls []string
}

func newSandboxRig(t *testing.T) *sandboxRig {
	host := machinetest.New(t)
	calls, err := engine.New(engine.Options{DetachAfter: time.Minute})
	rig.Must(t, err)
	r := &sandboxRig{t: t, caller: op.As(calls, op.Client{Name: "sdk", Profile: "default"})}
	t.Cleanup(func() {
		for _, v := range host.Home.List() {
			_, err := host.VMs.Stop(context.Background(), v, true)
			rig.Must(t, err)
		}
		calls.Close()
	})
	r.do(api.VMCreate)
	r.do(api.VMStart)
	r.startServer()
	return r
}

// startServer starts a server that knows nothing of earlier ones.
func (r *sandboxRig) startServer() {
	mux := &envd.Mux{}
	Register(mux)
	counted := op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		r.mu.Lock()
		r.calls = append(r.calls, req.Op)
		r.mu.Unlock()
		return r.caller.Call(ctx, req)
	})
	r.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		mux.ServeHTTP(w, envd.ForSandbox(request, envd.Sandbox{VM: "box", Caller: counted}))
	}))
	r.t.Cleanup(r.server.Close)
}

func (r *sandboxRig) takeCalls() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls := r.calls
	r.calls = nil
	return calls
}

// do calls an operation on the sandbox's VM.
func (r *sandboxRig) do(operation api.Named) json.RawMessage {
	r.t.Helper()
	args := json.RawMessage(`{"name":"box"}`)
	result, err := r.caller.Call(r.t.Context(), op.Request{Op: operation.Name(), Args: args})
	rig.Must(r.t, err)
	return result.Value
}

// clientCodec sends the JSON that a test has written.
type clientCodec struct{}

func (clientCodec) Name() string                             { return "json" }
func (clientCodec) Marshal(message any) ([]byte, error)      { return json.Marshal(message) }
func (clientCodec) Unmarshal(data []byte, message any) error { return json.Unmarshal(data, message) }

func clientOf[Reply any](r *sandboxRig, procedure string) *connect.Client[json.RawMessage, Reply] {
	url := r.server.URL + "/process.Process/" + procedure
	return connect.NewClient[json.RawMessage, Reply](r.server.Client(), url, connect.WithCodec(clientCodec{}))
}

func (r *sandboxRig) try(procedure, request string) (json.RawMessage, error) {
	client := clientOf[json.RawMessage](r, procedure)
	reply, err := client.CallUnary(r.t.Context(), connect.NewRequest(new(json.RawMessage(request))))
	if err != nil {
		return nil, err
	}
	return *reply.Msg, nil
}

func (r *sandboxRig) must(procedure, request string) string {
	r.t.Helper()
	reply, err := r.try(procedure, request)
	rig.Must(r.t, err)
	return string(reply)
}

func (r *sandboxRig) streamInput(messages ...string) error {
	stream := clientOf[json.RawMessage](r, "StreamInput").CallClientStream(r.t.Context())
	for _, message := range messages {
		_ = stream.Send(new(json.RawMessage(message))) // the answer says why it failed
	}
	_, err := stream.CloseAndReceive()
	return err
}

// events is a client's end of a stream, with all that has come so far.
type events struct {
	t      *testing.T
	stream *connect.ServerStreamForClient[streamReply]
	drop   func()

	pid                 int
	stdout, stderr, pty []byte
	keepalives          int
	end                 *endEvent
}

// open returns a stream whose first event has been read, if it has one.
func (r *sandboxRig) open(ctx context.Context, procedure, request string) *events {
	r.t.Helper()
	ctx, drop := context.WithCancel(ctx)
	r.t.Cleanup(drop)
	message := connect.NewRequest(new(json.RawMessage(request)))
	message.Header().Set("Keepalive-Ping-Interval", "1")
	stream, err := clientOf[streamReply](r, procedure).CallServerStream(ctx, message)
	rig.Must(r.t, err)
	e := &events{t: r.t, stream: stream, drop: drop}
	if stream.Receive() {
		if stream.Msg().Event.Start == nil {
			r.t.Fatalf("the first event is %+v", stream.Msg().Event)
		}
		e.pid = stream.Msg().Event.Start.PID
	}
	return e
}

// commandLine returns the request that the SDKs make for a line, with further members.
func commandLine(line, members string) string {
	return `{"process":{"cmd":"/bin/bash","args":["-l","-c",` + string(op.Encode(line)) + `]}` + members + `}`
}

func (r *sandboxRig) start(line, members string) *events {
	r.t.Helper()
	return r.open(r.t.Context(), "Start", commandLine(line, members))
}

func (e *events) receive() bool {
	if !e.stream.Receive() {
		return false
	}
	switch event := e.stream.Msg().Event; {
	case event.Data != nil:
		e.stdout = append(e.stdout, event.Data.Stdout...)
		e.stderr = append(e.stderr, event.Data.Stderr...)
		e.pty = append(e.pty, event.Data.PTY...)
	case event.Keepalive != nil:
		e.keepalives++
	case event.End != nil:
		e.end = event.End
	default:
		e.t.Fatalf("an unexpected event: %+v", event)
	}
	return true
}

func (e *events) until(holds func() bool) {
	e.t.Helper()
	for !holds() {
		if !e.receive() {
			e.t.Fatalf("the stream ended (%v) after %q", e.stream.Err(), slices.Concat(e.stdout, e.stderr, e.pty))
		}
	}
}

// wait reads to the stream's end, and returns the end event.
func (e *events) wait() endEvent {
	e.t.Helper()
	e.until(func() bool { return e.end != nil })
	rig.Must(e.t, e.failure())
	return *e.end
}

// failure reads to the stream's end, and returns its error.
func (e *events) failure() error {
	for more := true; more; {
		more = e.receive()
	}
	return e.stream.Err()
}
