package relay

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

func encodeFrames(f *testing.F, frames ...any) []byte {
	var stream bytes.Buffer
	encoder := gob.NewEncoder(&stream)
	for _, frame := range frames {
		if err := encoder.Encode(frame); err != nil {
			f.Fatal(err)
		}
	}
	return stream.Bytes()
}

// Whatever a caller sends, a call that began ends, with one last frame.
func FuzzFromCaller(f *testing.F) {
	f.Add(encodeFrames(f, request{Op: "vm_list", Args: []byte("{}")}))
	f.Add(encodeFrames(f,
		request{Op: "vm_exec", Streams: true, Stdin: true, Output: true},
		toCallee{Event: &op.Event{Signal: "SIGINT"}}, toCallee{Input: []byte("text")}, toCallee{InputEnd: true},
	))
	f.Add(encodeFrames(f, request{Streams: true, Stdin: true}, toCallee{InputError: &api.Error{}}))
	f.Fuzz(func(t *testing.T, sent []byte) {
		var replies bytes.Buffer
		calls := 0
		stream := struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(sent), &replies}
		answer(t.Context(), stream, callerFunc(func(_ context.Context, req op.Request) (_ op.Result, err error) {
			calls++
			if req.Streams != nil && req.Streams.Stdin != nil {
				_, err = io.Copy(io.Discard, req.Streams.Stdin)
			}
			return op.Result{Value: []byte("{}")}, err
		}))

		endings := 0
		for in := gob.NewDecoder(&replies); ; {
			var frame toCaller
			if in.Decode(&frame) != nil {
				break
			}
			if frame.Result != nil || frame.Error != nil {
				endings++
			}
		}
		if calls > 1 || endings != calls {
			t.Fatalf("%d calls had %d endings", calls, endings)
		}
	})
}

// Whatever a callee sends, the call returns, and succeeds only with a result.
func FuzzFromCallee(f *testing.F) {
	for _, last := range []toCaller{
		{Result: &op.Result{Value: []byte("{}")}}, {Error: errdefs.New(api.CodeTimeout, "late")}, {},
	} {
		stream := encodeFrames(f,
			toCaller{Begins: true}, toCaller{Stdout: []byte("out")}, toCaller{Stderr: []byte("err")},
			toCaller{WantInput: true}, toCaller{Progress: &progress.Event{Step: "step"}}, toCaller{Message: []byte("1")},
			last,
		)
		f.Add(stream, true)
		f.Add(stream, false)
	}
	f.Fuzz(func(t *testing.T, sent []byte, withStreams bool) {
		near, far := net.Pipe()
		defer far.Close()
		go replay(far, sent)
		client, err := NewClient(near)
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		var req op.Request
		if withStreams {
			req.Streams = &op.Streams{Stdin: strings.NewReader("in"), Stdout: io.Discard, Stderr: io.Discard, Begins: func() {}}
		}
		_, err = client.Call(Listen(t.Context(), func(json.RawMessage) {}), req)
		if (err == nil) != endsInResult(sent) {
			t.Fatalf("the call returned %v", err)
		}
	})
}

func endsInResult(stream []byte) bool {
	for in := gob.NewDecoder(bytes.NewReader(stream)); ; {
		var frame toCaller
		if in.Decode(&frame) != nil || frame.Error != nil {
			return false
		}
		if frame.Result != nil {
			return true
		}
	}
}

// replay answers the first call on conn with the given bytes.
func replay(conn net.Conn, reply []byte) {
	session, err := yamux.Server(conn, muxConfig())
	if err != nil {
		return
	}
	if stream, err := session.Accept(); err == nil {
		_, _ = stream.Write(reply)
		_ = stream.Close()
	}
}
