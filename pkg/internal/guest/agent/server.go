// Package agent answers the host's calls from inside a guest. A Server is the
// same everywhere; what depends on the operating system is behind a Machine.
package agent

import (
	"context"
	"io"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Server holds what outlasts a session: the host's set-up and the commands.
type Server struct {
	machine  Machine
	handlers map[string]handler
	commands commandTable
	services serviceTable
	accepted acceptedTable
	// openCalls counts the exec and shutdown calls under way. The agent should not exit
	// before the host has their results.
	openCalls atomic.Int32

	settingUp sync.Mutex
	defaults  atomic.Pointer[defaults]
	// disks is set once a helper VM has entered another VM's disk.
	disks atomic.Pointer[enteredDisks]
	// configured ends at the first Setup.
	configured     context.Context
	markConfigured context.CancelFunc

	// control is the control port. It is nil in a guest that has none.
	control atomic.Pointer[io.ReadWriter]

	mu      sync.Mutex
	session *yamux.Session
	// token admits a connection on a shared vsock. While it is empty none does.
	token string
}

// New returns a server for machine. With Basic{}, it changes nothing about the
// system that it runs on, and so can run on a host.
func New(machine Machine) *Server {
	s := &Server{machine: machine, handlers: map[string]handler{}}
	s.defaults.Store(&defaults{})
	s.configured, s.markConfigured = context.WithCancel(context.Background())
	for _, route := range s.routes() {
		s.handlers[route.name] = route.handler
	}
	return s
}

// Idle reports whether the agent can exit without cutting a command short.
func (s *Server) Idle() bool { return s.openCalls.Load() == 0 }

// Peer is what a listener knows about the other end of a connection.
type Peer int

// The kinds of peer.
const (
	// Stranger is not the host.
	Stranger Peer = iota
	// AnyHostUser is some process of the host, which must show the token.
	AnyHostUser
	// Owner is the process that owns the VM.
	Owner
)

// Serve takes sessions from listener until it fails. Each replaces the last.
func (s *Server) Serve(listener net.Listener, identify func(net.Conn) Peer) error {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			carrier := wire.NewOwningCarrier(conn)
			if s.admit(conn, carrier, identify(conn)) {
				s.serveSession(carrier)
			}
		}()
	}
}

// serveSession answers the calls on carrier until it breaks or is replaced.
func (s *Server) serveSession(carrier *wire.Carrier) {
	session, err := wire.GuestSession(carrier)
	if err != nil {
		logError("starting a session", err)
		return
	}
	defer session.Close()
	s.replaceSession(session)
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		goroutines.Go(func() { s.serveCall(&call{Conn: wire.NewConn(stream), stream: stream}) })
	}
}

func (s *Server) replaceSession(session *yamux.Session) {
	s.mu.Lock()
	old := s.session
	s.session = session
	s.mu.Unlock()
	if old != nil {
		_ = old.Close()
	}
}

func (s *Server) serveCall(c *call) {
	defer c.stream.Close()
	if err := s.dispatch(c); err != nil {
		_ = c.Fail(err) // If this fails too, nobody is left to tell.
	}
}

func (s *Server) dispatch(c *call) (err error) {
	name, request, err := c.Accept()
	if err != nil {
		return err
	}
	handle, known := s.handlers[name]
	if !known {
		return errdefs.New(api.CodeUnsupported,
			"the agent in this guest does not know the call %q", name).
			WithHint("A cold start with `mirage restart NAME` (vm_restart) " +
				"may bring a newer agent.")
	}
	if name == string(wire.CallExec) && s.disks.Load() != nil {
		return errdefs.New(api.CodeUnsupported, "no command runs on a snapshot or a stopped VM").
			WithHint("Start the VM with `mirage start NAME` (vm_start).")
	}
	defer func() {
		if fault := recover(); fault != nil {
			debug.PrintStack()
			err = errdefs.New(api.CodeInternal,
				"the guest's agent failed in the call %q: %v", name, fault)
		}
	}()
	return handle(c, request)
}
