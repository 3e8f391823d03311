package netstack

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/splice"
)

// stream is one TCP flow on its way through.
type stream struct {
	flow
	network *Network
	guest   *guestConn
	server  net.Conn
	proxied bool
	// replies runs while the server's bytes go to the guest.
	replies sync.WaitGroup
	dropped atomic.Bool
}

func (n *Network) serveTCP(request *tcp.ForwarderRequest) {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	s := &stream{network: n, flow: flow{Flow: egress.Flow{Protocol: egress.TCP, To: destination(request.ID())}, abort: cancel}}
	if n.flows.pace.Wait(ctx) != nil || !n.flows.add(&s.flow, maxTCPFlows) {
		request.Complete(true)
		return
	}
	defer n.flows.remove(&s.flow)

	serve, err := s.plan(ctx)
	if err != nil {
		request.Complete(true)
		return
	}
	if s.guest, err = accept(request, cancel); err != nil {
		return
	}
	stop := context.AfterFunc(ctx, func() { splice.Abort(s.guest) })
	if serve(ctx) != nil {
		return
	}
	// Cancelling resets both sides, unless both are closed in good order first.
	if s.replies.Wait(); ctx.Err() == nil && stop() {
		_ = s.guest.Close()
		if s.server != nil {
			_ = s.server.Close()
		}
	}
}

// plan checks the flow and picks what serves it. It dials before the guest's
// handshake completes, so that a closed port looks closed, unless the guest is
// sure to speak first and what it says matters.
func (s *stream) plan(ctx context.Context) (serve func(context.Context) error, err error) {
	if isNameServer(s.Flow) {
		return func(ctx context.Context) error {
			s.network.names.serveStream(ctx, s.guest)
			return nil
		}, nil
	}
	pass, err := s.network.flows.check(&s.flow)
	if err != nil {
		return nil, err
	}
	s.proxied = pass.Proxied
	hasSecret := slices.ContainsFunc(pass.Names, func(name string) bool { return s.network.secrets.Covers(name, s.To.Port()) })
	if s.onWebPort() && (pass.ByName || pass.Proxied || hasSecret) {
		return s.inspect, nil
	}
	if err := s.dial(ctx); err != nil {
		return nil, err
	}
	if pass.ByName || hasSecret {
		return s.inspect, nil
	}
	return func(context.Context) error {
		splice.Join(s.guest, s.server)
		return nil
	}, nil
}

func (s *stream) onWebPort() bool {
	return s.To.Port() == egress.PortHTTP || s.To.Port() == egress.PortHTTPS
}

func (s *stream) httpProxy() *egress.HTTPProxyConn {
	proxy, _ := s.server.(*egress.HTTPProxyConn)
	return proxy
}

// dial connects the server for as long as ctx lasts.
func (s *stream) dial(ctx context.Context) error {
	server, err := s.network.gate.Dial(ctx, s.Flow)
	if err != nil {
		return err
	}
	s.server = server
	context.AfterFunc(ctx, func() { splice.Abort(server) })
	return nil
}

// connect makes sure that there is a server, and that the guest hears it.
func (s *stream) connect(ctx context.Context) error {
	if s.server != nil {
		return nil
	}
	if err := s.dial(ctx); err != nil {
		return err
	}
	s.relayReplies()
	return nil
}

func (s *stream) relayReplies() {
	s.replies.Go(func() { splice.Pour(listener{s}, s.server) })
}

// listener is the guest as the server sees it. The end of a server that was
// dropped is not the guest's business.
type listener struct{ *stream }

func (l listener) Write(p []byte) (int, error) { return l.guest.Write(p) }

func (l listener) CloseWrite() error {
	if l.dropped.Load() {
		return nil
	}
	return l.guest.CloseWrite()
}

func (l listener) Close() error {
	if !l.dropped.Load() {
		l.abort()
	}
	return nil
}

// inspect holds back the guest's first bytes until it knows which server they
// name. An error resets the guest's connection.
func (s *stream) inspect(ctx context.Context) error {
	if s.server != nil {
		s.relayReplies()
	}
	in := bufio.NewReader(s.guest)
	switch kind, err := sniff(in); {
	case err != nil:
		return err
	case kind == speaksOther && (s.byName || s.proxied && s.To.Port() == egress.PortHTTP):
		// A server on a web port may take anything for a request.
		return s.relayHTTP(ctx, in, s.onWebPort())
	case kind == speaksSSH && s.byName:
		// The banner could begin the method of a request.
		if err := s.connectRaw(ctx); err != nil {
			return err
		}
		return s.relayHTTP(ctx, in, false)
	case kind == speaksTLS:
		return s.relayTLS(ctx, in)
	case kind == speaksNothing && s.server == nil:
		return nil
	default:
		return s.relayRest(ctx, in)
	}
}

func (s *stream) relayTLS(ctx context.Context, in io.Reader) error {
	name, in := serverName(in)
	if name == "" {
		name = s.To.Addr().String()
	}
	pass, err := s.network.flows.claim(&s.flow, name)
	if err != nil {
		return err
	}
	name, _ = egress.CleanName(name)
	if !slices.Contains(pass.Names, name) || !s.network.secrets.Covers(name, s.To.Port()) {
		return s.relayRest(ctx, in)
	}
	if s.server != nil {
		s.dropped.Store(true)
		_ = s.server.Close()
		s.replies.Wait()
	}
	s.network.secrets.Serve(ctx, replayConn{s.guest, in}, name, s.To.Port(), func(ctx context.Context) (net.Conn, error) {
		return s.network.gate.Dial(ctx, s.Flow)
	})
	return nil
}

// relayRest passes on all that the guest has still to say, unread.
func (s *stream) relayRest(ctx context.Context, in io.Reader) error {
	if err := s.connectRaw(ctx); err != nil {
		return err
	}
	splice.Pour(s.server, in)
	return nil
}

// connectRaw is connect for bytes that go out as they are.
func (s *stream) connectRaw(ctx context.Context) error {
	if err := s.connect(ctx); err != nil || s.httpProxy() == nil {
		return err
	}
	return s.refuse("only HTTP/1 requests can go to port 80 through the host's proxy")
}

func (s *stream) refuse(reason string) error {
	s.network.gate.Refuse(s.Flow, reason)
	return errors.New(reason)
}

// replayConn is a connection whose first bytes have been read into a buffer.
type replayConn struct {
	net.Conn
	in io.Reader
}

func (c replayConn) Read(p []byte) (int, error) { return c.in.Read(p) }
