package envd

import (
	"context"
	"encoding/json"
	"net/http"

	"connectrpc.com/connect"
)

// maxMessageSize bounds one request of a procedure, such as a piece of a command's input.
const maxMessageSize = 32 << 20

// Mux routes the requests for a sandbox. Each must have passed ForSandbox.
type Mux struct{ http.ServeMux }

// Empty is a message without fields.
type Empty struct{}

// Plain adds a route that is not a procedure.
func Plain(mux *Mux, pattern string, serve func(http.ResponseWriter, *http.Request, Sandbox) error) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if err := serve(w, r, sandboxOf(r.Context())); err != nil {
			WriteError(w, Status(err), err)
		}
	})
}

// Unary adds a procedure that has one reply.
func Unary[Request, Reply any](
	mux *Mux, procedure string, serve func(context.Context, Sandbox, *Request) (*Reply, error),
) {
	handle := func(ctx context.Context, request *connect.Request[Request]) (*connect.Response[Reply], error) {
		reply, err := serve(ctx, sandboxOf(ctx), request.Msg)
		if err != nil {
			return nil, procedureError(err)
		}
		return connect.NewResponse(reply), nil
	}
	mux.Handle(procedure, connect.NewUnaryHandler(procedure, handle, handlerOptions()))
}

// Streaming adds a procedure that replies with a stream of events.
func Streaming[Request, Event any](
	mux *Mux, procedure string,
	serve func(context.Context, Sandbox, *connect.Request[Request], *connect.ServerStream[Event]) error,
) {
	handle := func(ctx context.Context, request *connect.Request[Request], events *connect.ServerStream[Event]) error {
		return procedureError(serve(ctx, sandboxOf(ctx), request, events))
	}
	mux.Handle(procedure, connect.NewServerStreamHandler(procedure, handle, handlerOptions()))
}

// ClientStreaming adds a procedure that takes a stream of messages, and has one reply.
func ClientStreaming[Message, Reply any](
	mux *Mux, procedure string, serve func(context.Context, Sandbox, *connect.ClientStream[Message]) (*Reply, error),
) {
	handle := func(ctx context.Context, messages *connect.ClientStream[Message]) (*connect.Response[Reply], error) {
		reply, err := serve(ctx, sandboxOf(ctx), messages)
		if err != nil {
			return nil, procedureError(err)
		}
		return connect.NewResponse(reply), nil
	}
	mux.Handle(procedure, connect.NewClientStreamHandler(procedure, handle, handlerOptions()))
}

func handlerOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(jsonCodec{}),
		connect.WithReadMaxBytes(maxMessageSize),
		connect.WithCompression("gzip", nil, nil), // The server is near, so it would only cost time.
	)
}

// jsonCodec lets messages be plain structs. The SDKs send protobuf's JSON form, and never its binary one.
type jsonCodec struct{}

func (jsonCodec) Name() string { return "json" }

func (jsonCodec) Marshal(message any) ([]byte, error) { return json.Marshal(message) }

func (jsonCodec) Unmarshal(data []byte, message any) error { return json.Unmarshal(data, message) }
