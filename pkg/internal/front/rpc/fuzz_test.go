package rpc

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/callpb"
)

func encodeMessages[M proto.Message](f *testing.F, messages ...M) []byte {
	var stream bytes.Buffer
	for _, message := range messages {
		if _, err := protodelim.MarshalTo(&stream, message); err != nil {
			f.Fatal(err)
		}
	}
	return stream.Bytes()
}

// scriptedCaller plays a caller that sends whatever a fuzzer has made up.
type scriptedCaller struct {
	grpc.ServerStream
	script  *bytes.Reader
	endings atomic.Int32
}

func (s *scriptedCaller) Recv() (*callpb.FromCaller, error) {
	message := &callpb.FromCaller{}
	return message, protodelim.UnmarshalFrom(s.script, message)
}

func (s *scriptedCaller) Send(message *callpb.FromCallee) error {
	if message.GetResult() != nil || message.GetError() != nil {
		s.endings.Add(1)
	}
	return nil
}

// Whatever a caller sends, a call that began ends, with one last message.
func FuzzFromCaller(f *testing.F) {
	request := &callpb.Request{Streams: &callpb.Streams{HasInput: true}, AnswersQuestions: true}
	f.Add(encodeMessages(f,
		&callpb.FromCaller{Message: &callpb.FromCaller_Request{Request: request}},
		&callpb.FromCaller{Message: &callpb.FromCaller_Event{Event: &callpb.Event{Signal: "SIGINT"}}},
		&callpb.FromCaller{Message: &callpb.FromCaller_Input{Input: &callpb.Input{Data: []byte("text")}}},
		&callpb.FromCaller{Message: &callpb.FromCaller_Answer{Answer: &callpb.Answer{Id: 7}}},
	))
	f.Add(encodeMessages(f, &callpb.FromCaller{}))
	f.Fuzz(func(t *testing.T, sent []byte) {
		var calls int32
		callee := op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
			calls++
			if req.Streams.HasInput() {
				_, _ = io.Copy(io.Discard, req.Streams.Stdin)
			}
			if req.Ask != nil {
				_, _ = req.Ask(ctx, nil)
			}
			return op.Result{}, nil
		})
		caller := &scriptedCaller{script: bytes.NewReader(sent)}
		_ = service{lifetime: t.Context(), caller: callee}.Call(caller)
		if calls > 1 || caller.endings.Load() != calls {
			t.Fatalf("%d calls had %d endings", calls, caller.endings.Load())
		}
	})
}

// scriptedCallee plays a callee in the same way.
type scriptedCallee struct {
	grpc.ClientStream
	script *bytes.Reader
	last   *callpb.FromCallee
}

func (s *scriptedCallee) Recv() (*callpb.FromCallee, error) {
	s.last = &callpb.FromCallee{}
	return s.last, protodelim.UnmarshalFrom(s.script, s.last)
}

func (s *scriptedCallee) Send(*callpb.FromCaller) error { return nil }

// Whatever a callee sends, the call returns, and succeeds only with a result.
func FuzzFromCallee(f *testing.F) {
	for _, last := range []*callpb.FromCallee{
		{Message: &callpb.FromCallee_Result{Result: &callpb.Result{}}},
		{Message: &callpb.FromCallee_Error{Error: &callpb.Error{}}},
		{},
	} {
		stream := encodeMessages(f,
			&callpb.FromCallee{Message: &callpb.FromCallee_Begins{Begins: &callpb.Empty{}}},
			&callpb.FromCallee{Message: &callpb.FromCallee_Output{Output: &callpb.Output{IsStderr: true}}},
			&callpb.FromCallee{Message: &callpb.FromCallee_WantsInput{WantsInput: &callpb.Empty{}}},
			&callpb.FromCallee{Message: &callpb.FromCallee_Question{Question: &callpb.Question{}}},
			last,
		)
		f.Add(stream, true)
		f.Add(stream, false)
	}
	f.Fuzz(func(t *testing.T, sent []byte, withStreams bool) {
		callee := &scriptedCallee{script: bytes.NewReader(sent)}
		call := &outgoingCall{stream: callee}
		if withStreams {
			call.req.Streams = &op.Streams{Stdin: iotest.ErrReader(io.EOF), Stdout: io.Discard}
		}
		_, err := call.receive(t.Context(), func() {})
		call.answering.Wait()
		if err == nil && callee.last.GetResult() == nil {
			t.Fatalf("the call succeeded after %v", callee.last)
		}
	})
}
