package rpc

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"net"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/callpb"
)

// Serve answers the calls on conn until it or ctx ends, and returns when they have ended.
// It believes what a request says of its client, so whoever accepts a connection from
// elsewhere wraps caller to set that.
func Serve(ctx context.Context, conn net.Conn, caller op.Caller) {
	server := grpc.NewServer(
		grpc.StaticStreamWindowSize(windowSize),
		grpc.StaticConnWindowSize(windowSize),
		grpc.MaxRecvMsgSize(maxMessageSize),
		grpc.WaitForHandlers(true),
		// By default gRPC hangs up on a caller that misses a ping after two quiet hours. A front
		// may be stopped for longer, so whoever made the connection decides when it is lost.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: math.MaxInt64}),
	)
	callpb.RegisterCallsServer(server, service{lifetime: ctx, caller: caller})
	one := newOneConn(conn)
	stop := context.AfterFunc(ctx, func() { _ = one.Close() })
	defer stop()
	_ = server.Serve(one) // it fails only because the connection has ended
	server.Stop()
}

type service struct {
	callpb.UnimplementedCallsServer
	// lifetime is Serve's context, from which each call's derives.
	lifetime context.Context
	caller   op.Caller
}

func (service) Ping(context.Context, *callpb.Empty) (*callpb.Empty, error) {
	return &callpb.Empty{}, nil
}

func (s service) Call(stream callpb.Calls_CallServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(s.lifetime)
	defer cancel()
	call := &incomingCall{
		stream:  stream,
		done:    ctx.Done(),
		inputs:  make(chan *callpb.Input, 1),
		events:  make(chan op.Event, 16),
		waiting: map[uint64]chan *callpb.Answer{},
	}
	go func() {
		defer panics.Log()
		defer cancel() // the caller has hung up, or the connection has ended
		call.receive()
	}()

	ctx = progress.With(ctx, func(event progress.Event) {
		_ = call.send(&callpb.FromCallee{Message: &callpb.FromCallee_Progress{Progress: encodeProgress(event)}})
	})
	var result op.Result
	err = panics.Catch(func() (err error) {
		result, err = s.caller.Call(ctx, call.request(first.GetRequest()))
		return err
	})
	return call.finish(result, err)
}

// incomingCall is the callee's end of one call.
type incomingCall struct {
	// done is closed when the call is cancelled or over.
	done   <-chan struct{}
	inputs chan *callpb.Input
	events chan op.Event

	// sendMu orders the sends of several goroutines.
	sendMu   sync.Mutex
	stream   callpb.Calls_CallServer
	finished bool

	questionsMu  sync.Mutex
	lastQuestion uint64
	waiting      map[uint64]chan *callpb.Answer
}

func (c *incomingCall) request(encoded *callpb.Request) op.Request {
	req := decodeRequest(encoded)
	if encoded.GetAnswersQuestions() {
		req.Ask = c.ask
	}
	streams := encoded.GetStreams()
	if streams == nil {
		return req
	}
	req.Streams = &op.Streams{Events: c.events, Size: decodeEvent(streams.GetSize()), Begins: c.sendBegins}
	req.Streams.SSHModes = streams.GetSshModes()
	if streams.GetTakesOutput() {
		req.Streams.Stdout = remoteOutput{call: c}
		req.Streams.Stderr = remoteOutput{call: c, isStderr: true}
	}
	if streams.GetWantsPid() {
		req.Streams.Started = c.sendPID
	}
	if streams.GetHasInput() {
		req.Streams.Stdin = &remoteInput{call: c}
	}
	return req
}

func (c *incomingCall) send(message *callpb.FromCallee) error {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	if c.finished {
		return io.ErrClosedPipe
	}
	return c.stream.Send(message)
}

func (c *incomingCall) sendBegins() {
	_ = c.send(&callpb.FromCallee{Message: &callpb.FromCallee_Begins{Begins: &callpb.Empty{}}})
}

func (c *incomingCall) sendPID(pid int) {
	_ = c.send(&callpb.FromCallee{Message: &callpb.FromCallee_Pid{Pid: int64(pid)}})
}

// finish sends the last message. gRPC allows no send after that, which a goroutine of the
// call could still attempt.
func (c *incomingCall) finish(result op.Result, outcome error) error {
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	c.finished = true
	if outcome != nil {
		return c.stream.Send(&callpb.FromCallee{Message: &callpb.FromCallee_Error{Error: encodeError(outcome)}})
	}
	return c.stream.Send(&callpb.FromCallee{Message: &callpb.FromCallee_Result{Result: encodeResult(result)}})
}

// receive handles the caller's messages until it hangs up. It never waits for the call, so
// a hang-up is noticed at once.
func (c *incomingCall) receive() {
	for {
		received, err := c.stream.Recv()
		if err != nil {
			return
		}
		switch message := received.GetMessage().(type) {
		case *callpb.FromCaller_Input:
			offer(c.inputs, message.Input)
		case *callpb.FromCaller_Event:
			offer(c.events, decodeEvent(message.Event))
		case *callpb.FromCaller_Answer:
			c.questionsMu.Lock()
			offer(c.waiting[message.Answer.GetId()], message.Answer)
			c.questionsMu.Unlock()
		}
	}
}

// offer sends a value if the channel has room, and otherwise drops it.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// ask is the call's op.Request.Ask.
func (c *incomingCall) ask(ctx context.Context, value json.RawMessage) (json.RawMessage, error) {
	reply := make(chan *callpb.Answer, 1)
	c.questionsMu.Lock()
	c.lastQuestion++
	question := &callpb.Question{Id: c.lastQuestion, Value: value}
	c.waiting[question.Id] = reply
	c.questionsMu.Unlock()
	defer func() {
		c.questionsMu.Lock()
		defer c.questionsMu.Unlock()
		delete(c.waiting, question.Id)
	}()

	if err := c.send(&callpb.FromCallee{Message: &callpb.FromCallee_Question{Question: question}}); err != nil {
		return nil, err
	}
	select {
	case answer := <-reply:
		return answer.GetValue(), decodeError(answer.GetError())
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.done:
		return nil, context.Canceled
	}
}
