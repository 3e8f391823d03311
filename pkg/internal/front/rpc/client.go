package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/proto/callpb"
)

// Client is an op.Caller on one connection. It never repeats a call.
type Client struct {
	conn    *oneConn
	channel *grpc.ClientConn
	calls   callpb.CallsClient
}

// NewClient takes over a connection whose other end runs Serve.
func NewClient(conn net.Conn) (*Client, error) {
	one := newOneConn(conn)
	channel, err := grpc.NewClient("passthrough:///mirage",
		grpc.WithContextDialer(one.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()), // conn has any that it needs
		grpc.WithDisableRetry(),
		grpc.WithIdleTimeout(0),
		grpc.WithStaticStreamWindowSize(outputWindowSize),
		grpc.WithStaticConnWindowSize(windowSize),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
	)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return &Client{conn: one, channel: channel, calls: callpb.NewCallsClient(channel)}, nil
}

// Close cancels the calls under way. Those that became jobs go on.
func (c *Client) Close() error {
	// This comes first, since gRPC would wait to say goodbye to a peer that reads nothing.
	err := c.conn.Close()
	_ = c.channel.Close()
	return err
}

// Closed reports whether the connection has ended.
func (c *Client) Closed() bool {
	select {
	case <-c.conn.closed:
		return true
	default:
		return false
	}
}

// Ping returns when the peer has answered, or the connection has ended.
func (c *Client) Ping() { _, _ = c.calls.Ping(context.Background(), &callpb.Empty{}) }

// KeepAlive pings until the connection ends, so that both ends can tell a quiet
// peer from a lost one.
func (c *Client) KeepAlive(interval time.Duration) {
	for {
		select {
		case <-c.conn.closed:
			return
		case <-time.After(interval):
			c.Ping()
		}
	}
}

// Call runs one call at the other end. When ctx ends it cancels that call, and still waits
// for the outcome, so that the work has been cleaned up by the time it returns.
func (c *Client) Call(ctx context.Context, req op.Request) (op.Result, error) {
	streamCtx, endStream := context.WithCancel(context.WithoutCancel(ctx))
	defer endStream()
	stream, err := c.calls.Call(streamCtx)
	if err != nil {
		return op.Result{}, lost(err)
	}
	call := &outgoingCall{stream: stream, req: req}
	// If this fails, the first receive says why.
	call.send(&callpb.FromCaller{Message: &callpb.FromCaller_Request{Request: encodeRequest(req)}})

	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		endStream() // so that no answer blocks on a send while it is waited for
		call.answering.Wait()
	}()
	context.AfterFunc(ctx, call.hangUp)
	if req.Streams != nil && req.Streams.Events != nil {
		go call.sendEvents(ctx)
	}
	return call.receive(ctx, cancel)
}

// outgoingCall is the caller's end of one call.
type outgoingCall struct {
	req op.Request
	// answering counts the callee's questions that are being answered.
	answering sync.WaitGroup

	// mu orders the sends of several goroutines.
	mu     sync.Mutex
	stream callpb.Calls_CallClient
	hungUp bool
}

// send reports no failure, since receive meets it too.
func (c *outgoingCall) send(message *callpb.FromCaller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hungUp {
		_ = c.stream.Send(message)
	}
}

// hangUp closes only the caller's half. The callee then cancels the call, and sends its outcome.
func (c *outgoingCall) hangUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hungUp = true
	_ = c.stream.CloseSend()
}

// receive handles the callee's messages up to the last. cancel ends the call early.
func (c *outgoingCall) receive(ctx context.Context, cancel func()) (op.Result, error) {
	streams := cmp.Or(c.req.Streams, &op.Streams{})
	// outputErr is why the caller could not take the output. It is then the call's outcome.
	var outputErr error
	for {
		received, err := c.stream.Recv()
		if err != nil {
			return op.Result{}, lost(err)
		}
		switch message := received.GetMessage().(type) {
		case *callpb.FromCallee_Result:
			if outputErr != nil {
				return op.Result{}, outputErr
			}
			return decodeResult(message.Result), nil
		case *callpb.FromCallee_Error:
			if outputErr != nil {
				return op.Result{}, outputErr
			}
			return op.Result{}, decodeError(message.Error)
		case *callpb.FromCallee_Progress:
			progress.Report(ctx, decodeProgress(message.Progress))
		case *callpb.FromCallee_Begins:
			if streams.Begins != nil {
				streams.Begins()
			}
		case *callpb.FromCallee_Pid:
			if streams.Started != nil {
				streams.Started(int(message.Pid))
			}
		case *callpb.FromCallee_WantsInput:
			if streams.HasInput() {
				go c.sendInput(streams.Stdin)
			}
		case *callpb.FromCallee_Question:
			c.answering.Go(func() { c.answer(ctx, message.Question) })
		case *callpb.FromCallee_Output:
			if outputErr == nil {
				outputErr = writeOutput(streams, message.Output)
			}
			if outputErr != nil {
				cancel()
			}
		}
	}
}

func writeOutput(streams *op.Streams, output *callpb.Output) error {
	to := streams.Stdout
	if output.GetIsStderr() {
		to = streams.Stderr
	}
	if to == nil {
		return nil
	}
	_, err := to.Write(output.GetData())
	return err
}

// sendInput answers one request for input, with whatever the next read gives.
func (c *outgoingCall) sendInput(stdin io.Reader) {
	buffer := make([]byte, chunkSize)
	n, err := io.ReadAtLeast(stdin, buffer, 1)
	input := &callpb.Input{Data: buffer[:n], IsEnd: err != nil}
	if !errors.Is(err, io.EOF) {
		input.Error = encodeError(err)
	}
	c.send(&callpb.FromCaller{Message: &callpb.FromCaller_Input{Input: input}})
}

func (c *outgoingCall) sendEvents(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event, open := <-c.req.Streams.Events:
			if !open {
				return
			}
			c.send(&callpb.FromCaller{Message: &callpb.FromCaller_Event{Event: encodeEvent(event)}})
		}
	}
}

func (c *outgoingCall) answer(ctx context.Context, question *callpb.Question) {
	answer := &callpb.Answer{Id: question.GetId()}
	err := panics.Catch(func() (err error) {
		if c.req.Ask == nil {
			return errdefs.New(api.CodeInvalidArgument, "the caller answers no questions")
		}
		answer.Value, err = c.req.Ask(ctx, question.GetValue())
		return err
	})
	answer.Error = encodeError(err)
	c.send(&callpb.FromCaller{Message: &callpb.FromCaller_Answer{Answer: answer}})
}

// lost is the error of a call whose outcome never came.
func lost(cause error) error {
	const format = "the process that ran the call has gone: %s"
	err := errdefs.New(api.CodeUnavailable, format, status.Convert(cause).Message()).
		WithHint("The call may have had its effect. Look before you repeat it.")
	err.Retryable = false
	return err
}
