package agent

import (
	"bufio"
	"crypto/subtle"
	"io"
	"net"
	"time"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// greetingTimeout is how long a peer that has not shown the token may stay.
const greetingTimeout = 30 * time.Second

// admit makes the handshake on a new vsock connection, and reports whether it may carry a session.
func (s *Server) admit(conn net.Conn, carrier *wire.Carrier, peer Peer) bool {
	if peer == Stranger {
		return false
	}
	// A connection in a macOS guest has no deadlines, so a timer closes it.
	hangUp := time.AfterFunc(greetingTimeout, func() { _ = conn.Close() })
	greeting, err := wire.ReadGreeting(carrier.Reader)
	inTime := hangUp.Stop()
	if err != nil || !inTime || greeting.Verb != wire.UseVsock {
		return false
	}
	if peer != Owner && !s.isToken(greeting.Token) {
		return false
	}
	return greet(conn, wire.Ready, greeting.Token) == nil
}

func (s *Server) isToken(shown string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.token != "" && subtle.ConstantTimeCompare([]byte(shown), []byte(s.token)) == 1
}

// renewToken ends the present session, and admits only the holder of token from now on.
func (s *Server) renewToken(token string) {
	s.mu.Lock()
	s.token = token
	s.mu.Unlock()
	s.replaceSession(nil)
}

func greet(w io.Writer, verb wire.Verb, token string) error {
	return wire.Greeting{Verb: verb, Token: token}.Send(w)
}

// Transports opens whichever way to the agent the host asks for. Each function
// is called for every session.
type Transports struct {
	// Serial returns the data port, always the same one.
	Serial func() (wire.Port, error)
	// Vsock makes sure that Serve is taking connections.
	Vsock func() error
}

// ServeControl announces the agent on the control port, and then begins each
// session that the host asks for there, until the port fails.
func (s *Server) ServeControl(control io.ReadWriter, transports Transports) error {
	if err := greet(control, wire.Up, ""); err != nil {
		return err
	}
	s.control.Store(&control)
	stopSerial := func() {}
	defer func() { stopSerial() }()
	lines := bufio.NewReader(control)
	for {
		greeting, err := wire.ReadGreeting(lines)
		if err != nil {
			return err
		}
		switch greeting.Verb {
		case wire.UseSerial:
			stopSerial()
			stopSerial, err = s.startSerial(transports, greeting.Token)
		case wire.UseVsock:
			s.renewToken(greeting.Token)
			err = transports.Vsock()
		default:
			continue
		}
		if err != nil {
			logError("opening the "+string(greeting.Verb)+" transport", err)
			continue
		}
		if err := greet(control, wire.Ready, greeting.Token); err != nil {
			return err
		}
	}
}

// startSerial serves one session on the data port. The session begins once both ends have
// written the token there. stop ends it, and returns once nothing uses the port.
func (s *Server) startSerial(transports Transports, token string) (stop func(), err error) {
	port, err := transports.Serial()
	if err != nil {
		return func() {}, err
	}
	carrier, err := wire.NewBorrowingCarrier(port)
	if err != nil {
		return func() {}, err
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if _, err := io.WriteString(carrier, token); err != nil {
			return
		}
		if err := wire.SkipPast(carrier.Reader, token); err != nil {
			return
		}
		s.serveSession(carrier)
	}()
	return func() {
		s.replaceSession(nil)
		_ = carrier.Close()
		<-done
	}, nil
}

// Leave tells the host that the agent is about to exit, so that calls fail at
// once and do not wait for the next agent.
func (s *Server) Leave() {
	if control := s.control.Load(); control != nil {
		_ = greet(*control, wire.Down, "")
	}
}
