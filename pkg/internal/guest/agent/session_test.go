package agent_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func listen(t *testing.T) *net.TCPListener {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// socketPair has buffers, as a serial port has and a net.Pipe has not.
func socketPair(t *testing.T) (host, guest net.Conn) {
	t.Helper()
	listener := listen(t)
	host, dialErr := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	guest, acceptErr := listener.Accept()
	if err := errors.Join(dialErr, acceptErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = host.Close(), guest.Close() })
	return host, guest
}

// vsockAgent serves a stand-in for vsock on which every connection is peer.
func vsockAgent(t *testing.T, peer agent.Peer) (*agent.Server, wire.Line) {
	server, listener := agent.New(agent.Basic{}), listen(t)
	go func() { _ = server.Serve(listener, func(net.Conn) agent.Peer { return peer }) }()
	return server, wire.Line{Vsock: func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}}
}

// admitted reports whether the agent answers a connection that shows token.
func admitted(t *testing.T, line wire.Line, token string) bool {
	t.Helper()
	conn, err := line.Vsock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = wire.Greeting{Verb: wire.UseVsock, Token: token}.Send(conn)
	_, err = wire.ReadGreeting(wire.NewOwningCarrier(conn).Reader)
	return err == nil
}

// tap records what the host writes.
type tap struct {
	net.Conn
	written strings.Builder
}

func (t *tap) Write(p []byte) (int, error) {
	t.written.Write(p)
	return t.Conn.Write(p)
}

func (t *tap) lastToken() string {
	words := strings.Fields(t.written.String())
	return words[len(words)-1]
}

func TestSharedVsockNeedsTheCurrentToken(t *testing.T) {
	server, line := vsockAgent(t, agent.AnyHostUser)
	if admitted(t, line, "") {
		t.Error("an agent that has no token yet admitted an empty one")
	}
	host, guest := socketPair(t)
	control := &tap{Conn: host}
	line.Control = control
	go func() { _ = server.ServeControl(guest, agent.Transports{Vsock: func() error { return nil }}) }()
	link := agentclient.NewLink(line)
	board := newSwitchboard(t, link)
	old := control.lastToken()
	board.connect(t, link)
	if admitted(t, line, old) || admitted(t, line, "guess") {
		t.Error("a wrong token was admitted")
	}
	if err := board.Ping(t.Context()); err != nil {
		t.Errorf("the refused connections harmed the session: %v", err)
	}
	if !admitted(t, line, control.lastToken()) {
		t.Error("the current token was refused")
	}
}

func TestPrivateVsockNeedsNoTokenButTheHost(t *testing.T) {
	_, line := vsockAgent(t, agent.Owner)
	if err := newSwitchboard(t, agentclient.NewLink(line)).Ping(t.Context()); err != nil {
		t.Error(err)
	}
	if _, line := vsockAgent(t, agent.Stranger); admitted(t, line, "any") {
		t.Error("a stranger was admitted")
	}
}

func TestSerialLineOutlivesAgents(t *testing.T) {
	hostControl, guestControl := socketPair(t)
	hostData, guestData := socketPair(t)
	// startAgent first leaves half a frame on each port, each way.
	startAgent := func() (crash func()) {
		for _, conn := range []net.Conn{hostControl, guestControl, hostData, guestData} {
			_ = conn.SetDeadline(time.Time{})
			_, _ = conn.Write([]byte("\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x10\x00half"))
		}
		ended := make(chan error)
		transports := agent.Transports{Serial: func() (wire.Port, error) { return guestData, nil }}
		go func() { ended <- agent.New(agent.Basic{}).ServeControl(guestControl, transports) }()
		return func() {
			_ = guestControl.SetDeadline(time.Unix(1, 0))
			<-ended
		}
	}
	link := agentclient.NewLink(wire.Line{Control: hostControl, Serial: hostData})
	impatient, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := link.Connect(impatient); !errdefs.Is(err, api.CodeTimeout) {
		t.Fatalf("with no agent, got %v", err)
	}
	crash := startAgent()
	for range 3 {
		board := newSwitchboard(t, link)
		if err := board.Ping(t.Context()); err != nil {
			t.Fatal(err)
		}
		crash()
		crash = startAgent()
		<-board.session.Load().Done()
	}
	crash()
	_ = guestControl.Close()
	if _, err := link.Connect(t.Context()); !errdefs.Is(err, api.CodeAgentUnreachable) {
		t.Fatalf("with no machine, got %v", err)
	}
}

func TestUnknownCallIsUnsupported(t *testing.T) {
	stream, err := newSwitchboard(t, agentclient.NewLink(agenttest.Line(t))).session.Load().Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	conn := wire.NewConn(stream)
	if err := wire.Call[wire.None, wire.None]("teleport").Begin(conn, wire.None{}); err != nil {
		t.Fatal(err)
	}
	if err := conn.Receive(&wire.None{}); !errdefs.Is(err, api.CodeUnsupported) {
		t.Fatalf("got %v", err)
	}
}

func TestDialCarriesHalfClose(t *testing.T) {
	guest, listener := agenttest.Start(t), listen(t)
	port := listener.Addr().(*net.TCPAddr).Port
	go func() {
		if conn, err := listener.Accept(); err == nil {
			request, _ := io.ReadAll(conn)
			_, _ = conn.Write(append(request, " pong"...))
			_ = conn.Close()
		}
	}()
	conn, err := guest.Dial(t.Context(), port)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write([]byte("ping")); err != nil || conn.CloseWrite() != nil {
		t.Fatal(err)
	}
	if reply, err := io.ReadAll(conn); string(reply) != "ping pong" || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
	if _, err := guest.Dial(t.Context(), 70000); !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("a port out of range gave %v", err)
	}
}
