package forward

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Loopback is the default bind address. It stands for 127.0.0.1 and ::1 both,
// since clients differ on which of them "localhost" is.
const Loopback = "localhost"

const freePortTries = 20

// Parse reads [[BIND:]HOSTPORT:]GUESTPORT. What is left out stays zero.
func Parse(text string) (vm.Forward, error) {
	var forward vm.Forward
	rest, guestPort := "", text
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		rest, guestPort = text[:colon], text[colon+1:]
	}
	hostPort := rest
	if bind, port, err := net.SplitHostPort(rest); err == nil {
		forward.Bind, hostPort = bind, port
	}
	guest, err := strconv.ParseUint(guestPort, 10, 16)
	var host uint64
	if err == nil && hostPort != "" {
		host, err = strconv.ParseUint(hostPort, 10, 16)
	}
	if err != nil || guest == 0 {
		return vm.Forward{}, errdefs.New(api.CodeInvalidArgument, "%.80q is not a port forward", text).
			WithHint("Write GUESTPORT, HOSTPORT:GUESTPORT or ADDRESS:HOSTPORT:GUESTPORT, with ports from 1 to 65535.")
	}
	forward.HostPort, forward.GuestPort = int(host), int(guest)
	return forward, nil
}

// CleanBind returns a bind address in its stored spelling, and whether only this
// host can reach it.
func CleanBind(bind string) (clean string, local bool, err error) {
	if bind == "" || strings.EqualFold(bind, Loopback) {
		return Loopback, true, nil
	}
	addr, err := netip.ParseAddr(bind)
	if err != nil {
		return "", false, errdefs.New(api.CodeInvalidArgument, "%.80q is not an address to listen on", bind).
			WithHint("Use localhost, an IP address of this host, or 0.0.0.0 for all of them.")
	}
	return addr.Unmap().String(), addr.IsLoopback(), nil
}

// Probe returns port if it is free now, or any free port for zero.
func Probe(bind string, port int) (int, error) {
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
	first := bind
	if bind == Loopback {
		first = "127.0.0.1"
	}
	listener, err := listenOn(first, port)
	if err != nil {
		return nil, listenError(bind, port, err)
	}
	all := listeners{listener}
	if bind == Loopback {
		// Any failure but a taken port means that this host has no IPv6.
		if second, err := listenOn("::1", all.port()); err == nil {
			all = append(all, second)
		} else if errors.Is(err, syscall.EADDRINUSE) {
			all.close()
			return nil, listenError(bind, port, err)
		}
	}
	return all, nil
}

func listenOn(addr string, port int) (net.Listener, error) {
	return net.Listen("tcp", net.JoinHostPort(addr, strconv.Itoa(port))) //nolint:noctx // an address needs no lookup
}

func listenError(bind string, port int, err error) error {
	address := net.JoinHostPort(bind, strconv.Itoa(port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return errdefs.New(api.CodeAlreadyExists, "%s is in use on the host", address).
			WithHint("Pick another host port, or leave it out to get a free one.")
	case errors.Is(err, syscall.EACCES):
		return errdefs.New(api.CodeDenied, "this user may not listen on %s", address).WithHint("Pick a host port from 1024 up.")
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
