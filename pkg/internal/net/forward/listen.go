package forward

import (
	"errors"
	"net"
	"net/netip"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Loopback is the default bind address. It stands for 127.0.0.1 and ::1 both,
// since clients differ on which of them "localhost" is.
const Loopback = "localhost"

// sockets are those of one forward, which all have the same port.
type sockets struct {
	port int
	tcp  []*net.TCPListener
	udp  []*net.UDPConn
}

// listen opens the host port of a forward, or any free one for 0.
func listen(forward vm.Forward) (sockets, error) {
	opened := sockets{port: forward.HostPort}
	first := forward.Bind
	if forward.Bind == Loopback {
		first = "127.0.0.1"
	}
	if err := opened.add(first, forward.UDP); err != nil {
		return sockets{}, listenError(forward, err)
	}
	if forward.Bind != Loopback {
		return opened, nil
	}
	// Any other failure means that this host has no IPv6.
	if err := opened.add("::1", forward.UDP); errors.Is(err, syscall.EADDRINUSE) {
		opened.close()
		return sockets{}, listenError(forward, err)
	}
	return opened, nil
}

func (s *sockets) add(bind string, udp bool) error {
	addr, err := netip.ParseAddr(bind)
	if err != nil {
		return err
	}
	address := netip.AddrPortFrom(addr, uint16(s.port))
	if udp {
		socket, err := listenUDP(address)
		if err != nil {
			return err
		}
		s.udp = append(s.udp, socket)
		s.port = socket.LocalAddr().(*net.UDPAddr).Port
		return nil
	}
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	s.tcp = append(s.tcp, listener)
	s.port = listener.Addr().(*net.TCPAddr).Port
	return nil
}

func (s *sockets) close() {
	for _, listener := range s.tcp {
		_ = listener.Close()
	}
	for _, socket := range s.udp {
		_ = socket.Close()
	}
}

func listenError(forward vm.Forward, err error) error {
	address := forward.Address() + forward.Protocol().Suffix()
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return errdefs.New(api.CodeAlreadyExists, "%s is in use on the host", address).
			WithHint("Pick another host port, or leave it out to get a free one.")
	case errors.Is(err, syscall.EACCES):
		return errdefs.New(api.CodeDenied, "this user may not listen on %s", address).
			WithHint("Pick a host port from 1024 up.")
	default:
		return errdefs.New(api.CodeInvalidArgument, "cannot listen on %s: %w", address, err).
			WithHint("Use localhost, an IP address of this host, or 0.0.0.0 for all of them.")
	}
}
