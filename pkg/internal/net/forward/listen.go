package forward

import (
	"errors"
	"net"
	"strconv"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Loopback is the default bind address. It stands for 127.0.0.1 and ::1 both,
// since clients differ on which of them "localhost" is.
const Loopback = "localhost"

const freePortTries = 20

// Probe returns port if it is free now, or any free port for zero.
func Probe(bind string, port int) (int, error) {
	// A port that is free on 127.0.0.1 may be taken on ::1, so it can take several tries.
	for try := 1; ; try++ {
		listeners, err := listen(bind, port)
		if err == nil {
			listeners.close()
			return listeners.port(), nil
		}
		if port != 0 || try == freePortTries {
			return 0, err
		}
	}
}

type listeners []net.Listener

func listen(bind string, port int) (listeners, error) {
	if bind == Loopback {
		return listenOnLoopback(port)
	}
	listener, err := listenOn(bind, port)
	if err != nil {
		return nil, listenError(bind, port, err)
	}
	return listeners{listener}, nil
}

// listenOnLoopback listens on the same port of 127.0.0.1 and, if the host has it, of ::1.
func listenOnLoopback(port int) (listeners, error) {
	v4, err := listenOn("127.0.0.1", port)
	if err != nil {
		return nil, listenError(Loopback, port, err)
	}
	all := listeners{v4}
	v6, err := listenOn("::1", all.port())
	if errors.Is(err, syscall.EADDRINUSE) {
		all.close()
		return nil, listenError(Loopback, port, err)
	}
	if err != nil {
		return all, nil //nolint:nilerr // Any other failure means that this host has no IPv6.
	}
	return append(all, v6), nil
}

func listenOn(addr string, port int) (net.Listener, error) {
	address := net.JoinHostPort(addr, strconv.Itoa(port))
	return net.Listen("tcp", address) //nolint:noctx // an address needs no lookup
}

func listenError(bind string, port int, err error) error {
	address := net.JoinHostPort(bind, strconv.Itoa(port))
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

func (l listeners) port() int { return l[0].Addr().(*net.TCPAddr).Port }

func (l listeners) close() {
	for _, listener := range l {
		_ = listener.Close()
	}
}
