package agent

import (
	"net"
	"sync"
	"time"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// deviceTimeout is how long a transport that the host asks for may take to appear.
const deviceTimeout = 30 * time.Second

// ListenAndServe waits until the guest has a control port or a private vsock, and serves the
// host there until that fails. On a control port, the host chooses the transport.
func (s *Server) ListenAndServe() error {
	pause := time.Millisecond
	for {
		if control, err := openPort(wire.ControlPort); err == nil {
			return s.ServeControl(control, Transports{
				Serial: sync.OnceValues(openDataPort),
				Vsock:  sync.OnceValue(s.startVsock),
			})
		}
		if cid, err := vsock.ContextID(); err == nil && cid == wire.PrivateCID {
			listener, err := listenVsock()
			if err != nil {
				return err
			}
			return s.Serve(listener, hostIs(Owner))
		}
		time.Sleep(pause)
		pause = min(pause*5/4, time.Second)
	}
}

func openDataPort() (wire.Port, error) {
	return retryOpen(func() (*port, error) { return openPort(wire.DataPort) })
}

// retryOpen calls open until it succeeds or deviceTimeout has passed.
func retryOpen[T any](open func() (T, error)) (T, error) {
	deadline := time.Now().Add(deviceTimeout)
	for {
		device, err := open()
		if err == nil || time.Now().After(deadline) {
			return device, err
		}
		time.Sleep(2 * time.Millisecond)
	}
}

func (s *Server) startVsock() error {
	listener, err := retryOpen(listenVsock)
	if err != nil {
		return err
	}
	go func() {
		err := s.Serve(listener, hostIs(AnyHostUser))
		logError("serving vsock", err)
	}()
	return nil
}

// listenVsock listens on any address, since each fork gets a new one.
func listenVsock() (*vsock.Listener, error) {
	return vsock.ListenContextID(unix.VMADDR_CID_ANY, wire.VsockPort, nil)
}

// hostIs classifies connections: one from the host is the given kind of peer, and one from the
// guest itself or a nested guest is a Stranger. The caller has to say which kind the host is,
// because a connection's local address is the listener's wildcard and not the guest's CID.
func hostIs(host Peer) func(net.Conn) Peer {
	return func(conn net.Conn) Peer {
		if remote, ok := conn.RemoteAddr().(*vsock.Addr); ok && remote.ContextID == vsock.Host {
			return host
		}
		return Stranger
	}
}
