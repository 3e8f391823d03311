package agentclient

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Session is one connection to an agent, which carries any number of streams.
type Session struct {
	mux *yamux.Session
}

func newSession(carrier *wire.Carrier) (*Session, error) {
	mux, err := wire.HostSession(carrier)
	if err != nil {
		return nil, err
	}
	return &Session{mux: mux}, nil
}

// Open returns a stream for one call. ctx bounds only the opening.
func (s *Session) Open(ctx context.Context) (io.ReadWriteCloser, error) {
	// The multiplexer waits without limit for a guest that has stopped reading.
	opened := make(chan *stream)
	go func() {
		defer close(opened)
		raw, err := s.mux.OpenStream()
		if err != nil {
			return
		}
		select {
		case opened <- &stream{raw: raw}:
		case <-ctx.Done():
			_ = raw.Close()
		}
	}()
	select {
	case stream, ok := <-opened:
		if ok {
			return stream, nil
		}
	case <-ctx.Done():
	}
	return nil, causeOr(ctx, wire.ErrBroken)
}

// Done is closed when the session ends: the guest rebooted, its agent was
// restarted, the line broke, or Close was called.
func (s *Session) Done() <-chan struct{} { return s.mux.CloseChan() }

// Close ends the session. Commands in the guest carry on.
func (s *Session) Close() error { return s.mux.Close() }

// stream is a multiplexed stream whose Close ends both directions at once, even
// while the guest is paused.
type stream struct {
	raw    *yamux.Stream
	closed atomic.Bool
}

func (s *stream) Read(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	return s.raw.Read(p)
}

func (s *stream) Write(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	return s.raw.Write(p)
}

func (s *stream) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	// Closing writes a frame, which waits while the guest is paused. The deadline in the past
	// ends this end's reads and writes at once.
	go s.raw.Close()
	return s.raw.SetDeadline(time.Unix(1, 0))
}
