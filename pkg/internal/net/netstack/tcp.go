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

// sendReset has ForwarderRequest.Complete refuse the guest's connection.
const sendReset = true

// stream is one TCP flow on its way through.
type stream struct {
	flow
	network *Network
	guest   *guestConn
	server  net.Conn
	proxied bool
	// replies runs while the server's bytes go to the guest.
	replies sync.WaitGroup
	// dropped says that Mirage has closed server, in order to answer the guest itself.
	dropped atomic.Bool
}

// serveTCP handles a connection from the guest, from its first SYN to its end.
func (n *Network) serveTCP(request *tcp.ForwarderRequest) {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	wanted := egress.Flow{Protocol: egress.TCP, To: destination(request.ID())}
	s := &stream{network: n, flow: flow{Flow: wanted, abort: cancel}}
	if n.flows.limiter.Wait(ctx) != nil || !n.flows.add(&s.flow, maxTCPFlows) {
		request.Complete(sendReset)
		return
	}
	defer n.flows.remove(&s.flow)

	serve, err := s.plan(ctx)
	if err != nil {
		request.Complete(sendReset)
		return
	}
	s.guest, err = accept(request, cancel)
	if err != nil {
		return
	}
	// When ctx ends, which it does on return, both sides are reset. Only a flow that has
	// ended in good order is closed before that.
	disarmReset := context.AfterFunc(ctx, func() { splice.Abort(s.guest) })
	if err := serve(ctx); err != nil {
		return
	}
	s.replies.Wait()
	if ctx.Err() != nil || !disarmReset() {
		return
	}
	_ = s.guest.Close()
	if s.server != nil {
		_ = s.server.Close()
	}
}

// plan checks the flow and picks what serves it. It normally dials before the guest's
// handshake completes, so that a closed port looks closed. On a web port the guest always
// speaks first, so there the dial can wait if it depends on the name that the guest sends.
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
	hasSecret := slices.ContainsFunc(pass.Names, func(name string) bool {
		return s.network.secrets.Covers(name, s.To.Port())
	})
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

// httpProxy returns the server's connection if it leads to an HTTP proxy, and otherwise nil.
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

// connect dials the server and starts to relay its replies, unless it is connected already.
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
	s.replies.Go(func() { splice.Copy(replyWriter{s}, s.server) })
}

// replyWriter takes the server's replies to the guest. It passes on the server's end or
// failure too, unless Mirage has dropped that server itself.
type replyWriter struct{ *stream }

func (w replyWriter) Write(p []byte) (int, error) { return w.guest.Write(p) }

func (w replyWriter) CloseWrite() error {
	if w.dropped.Load() {
		return nil
	}
	return w.guest.CloseWrite()
}

func (w replyWriter) Close() error {
	if !w.dropped.Load() {
		w.abort()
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
	kind, err := sniff(in)
	if err != nil {
		return err
	}
	proxiedHTTP := s.proxied && s.To.Port() == egress.PortHTTP
	switch {
	case kind == speaksOther && (s.byName || proxiedHTTP):
		// A server on a web port may take anything for a request.
		return s.relayHTTP(ctx, in, s.onWebPort())
	case kind == speaksSSH && s.byName:
		// A web server could take the banner for the method of a request, so check for one.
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

// relayTLS checks the name in the guest's ClientHello. If a secret is bound to that name, the
// injector answers the guest in the server's place. Otherwise the bytes pass on unread.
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
		// The injector makes connections of its own.
		s.dropped.Store(true)
		_ = s.server.Close()
		s.replies.Wait()
	}
	dial := func(ctx context.Context) (net.Conn, error) { return s.network.gate.Dial(ctx, s.Flow) }
	s.network.secrets.Serve(ctx, replayConn{Conn: s.guest, in: in}, name, s.To.Port(), dial)
	return nil
}

// relayRest passes on all that the guest has still to say, unread.
func (s *stream) relayRest(ctx context.Context, in io.Reader) error {
	if err := s.connectRaw(ctx); err != nil {
		return err
	}
	splice.Copy(s.server, in)
	return nil
}

// connectRaw is connect for bytes that go out as they are.
func (s *stream) connectRaw(ctx context.Context) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	if s.httpProxy() != nil {
		return s.refuse("only HTTP/1 requests can go to port 80 through the host's proxy")
	}
	return nil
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
