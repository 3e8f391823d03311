package mcpserver

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// maxRefusals is how many refusals wait for a client that sends and does not read. After
// that the server stops reading too.
const maxRefusals = 1 << 14

// stream is one client on a pair of pipes, with a message on each line.
//
// The library's own loop buffers a line of any length, and ends when its queue of calls is
// full. So requests are read and dispatched here. The library keeps the session, and gets the
// other messages: notifications, answers to its questions, and whatever is malformed.
type stream struct {
	server   *Server
	owner    string
	out      *lockedWriter
	library  *io.PipeWriter
	refusals chan mcp.JSONRPCMessage

	// answering has a read lock for each request that is not yet answered.
	answering sync.RWMutex
}

// ServeStream serves one client until its input or ctx ends.
func (s *Server) ServeStream(ctx context.Context, client op.Client, in io.Reader, out io.Writer) error {
	if s.UseRoots {
		ctx = withRoots(ctx, &roots{protocol: s.protocol})
	}
	ctx, cancel := context.WithCancel(withClient(ctx, client))
	defer cancel()
	others, library := io.Pipe()
	defer others.Close()
	peer := &stream{
		server:   s,
		owner:    client.Owner(),
		out:      &lockedWriter{writer: out},
		library:  library,
		refusals: make(chan mcp.JSONRPCMessage, maxRefusals),
	}
	stdio := server.NewStdioServer(s.protocol)
	stdio.SetErrorLogger(zap.NewStdLog(zap.L()))
	stdio.SetContextFunc(func(session context.Context) context.Context {
		go func() { _ = library.CloseWithError(peer.read(session, in)) }()
		return session
	})
	err := stdio.Listen(ctx, others, peer.out)
	cancel()
	peer.answering.Lock() // This waits for the answers, which cancelled calls get too.
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// read takes in messages until the input ends.
func (s *stream) read(ctx context.Context, in io.Reader) error {
	var refusing sync.WaitGroup
	refusing.Go(func() {
		for refusal := range s.refusals {
			s.send(refusal)
		}
	})
	defer refusing.Wait()
	defer close(s.refusals)

	lines := bufio.NewReaderSize(in, 64<<10)
	for {
		received := &message{Message: s.server.Load.Receive(s.owner)}
		err := copyLine(received, lines)
		s.dispatch(ctx, received)
		if err != nil {
			return err
		}
	}
}

func copyLine(to *message, from *bufio.Reader) error {
	for {
		chunk, err := from.ReadSlice('\n')
		_, _ = to.Write(bytes.TrimSuffix(chunk, []byte("\n")))
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// dispatch starts a request, refuses it, or hands another kind of message to the library.
// Each path releases the message.
func (s *stream) dispatch(ctx context.Context, received *message) {
	envelope := received.envelope()
	err := received.Admit(envelope.isRequest())
	if err == nil && envelope.isRequest() {
		s.start(ctx, envelope.ID, received)
		return
	}
	defer received.Release()
	if err != nil {
		if envelope.isRequest() {
			s.refusals <- protocolError(envelope.ID, err)
		} else if envelope.Method == "" { // a notification gets no answer
			s.refusals <- protocolError(mcp.RequestId{}, err)
		}
		return
	}
	if envelope.Method == rootsChangedMethod {
		rootsOf(ctx).changed() // The library would handle it too late for the next line's call.
	}
	if len(bytes.TrimSpace(received.Text())) > 0 {
		_, _ = s.library.Write(append(received.Text(), '\n')) // fails only once the server has ended
	}
}

// start handles a request in the background. It returns when the library knows of the
// request, so that a cancellation on the next line finds it.
func (s *stream) start(ctx context.Context, id mcp.RequestId, request *message) {
	known := make(chan struct{})
	announce := sync.OnceFunc(func() { close(known) })
	s.answering.RLock()
	go func() {
		defer s.answering.RUnlock()
		defer request.Release()
		var response mcp.JSONRPCMessage
		err := panics.Catch(func() error {
			announcing := context.WithValue(ctx, announceKey{}, announce)
			response = s.server.protocol.HandleMessage(announcing, request.Text())
			return nil
		})
		announce()
		if err != nil {
			response = protocolError(id, err)
		}
		// The library gives no id when it cannot decode the request, and the client would wait on.
		if failure, ok := response.(mcp.JSONRPCError); ok && !json.Valid(request.Text()) {
			failure.ID = id
			response = failure
		}
		if response != nil {
			s.send(response)
		}
	}()
	<-known
}

type announceKey struct{}

// announceRequest tells start that the library knows of a request. It is the first hook that
// runs once a request can be cancelled.
func announceRequest(ctx context.Context, _, _ any) error {
	if announce, ok := ctx.Value(announceKey{}).(func()); ok {
		announce()
	}
	return nil
}

func (s *stream) send(response mcp.JSONRPCMessage) {
	line, err := json.Marshal(response)
	if err == nil {
		_, err = s.out.Write(append(line, '\n'))
	}
	if err != nil {
		zap.L().Warn("an answer was not sent", zap.Error(err))
	}
}

// protocolError is the answer to a request that reached no tool.
func protocolError(id mcp.RequestId, err error) mcp.JSONRPCMessage {
	code := mcp.INVALID_REQUEST
	if errdefs.Is(err, api.CodeInternal) {
		code = mcp.INTERNAL_ERROR
	}
	text := mcp.GetTextFromContent(failure(err).Content[0])
	return mcp.NewJSONRPCError(id, code, text, errdefs.From(err))
}

// lockedWriter keeps the lines of several goroutines from mixing. Each line must be one write.
type lockedWriter struct {
	mu     sync.Mutex
	writer io.Writer
}

func (w *lockedWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writer.Write(line)
}
