package forward

import (
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Parse reads [[BIND:]HOSTPORT:]GUESTPORT. What is left out stays zero.
func Parse(text string) (vm.Forward, error) {
	forward, ok := parse(text)
	if !ok {
		return vm.Forward{}, errdefs.New(api.CodeInvalidArgument, "%.80q is not a port forward", text).
			WithHint("Write GUESTPORT, HOSTPORT:GUESTPORT or ADDRESS:HOSTPORT:GUESTPORT, " +
				"with ports from 1 to 65535.")
	}
	return forward, nil
}

func parse(text string) (forward vm.Forward, ok bool) {
	hostPort, guestPort := "", text
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		hostPort, guestPort = text[:colon], text[colon+1:]
	}
	if bind, port, err := net.SplitHostPort(hostPort); err == nil {
		forward.Bind = bind
		hostPort = port
	}
	guest, err := strconv.ParseUint(guestPort, 10, 16)
	if err != nil || guest == 0 {
		return vm.Forward{}, false
	}
	forward.GuestPort = int(guest)
	if hostPort != "" {
		host, err := strconv.ParseUint(hostPort, 10, 16)
		if err != nil {
			return vm.Forward{}, false
		}
		forward.HostPort = int(host)
	}
	return forward, true
}

// CleanBind returns a bind address in its stored spelling, and whether only this
// host can reach it.
func CleanBind(bind string) (clean string, local bool, err error) {
	if bind == "" || strings.EqualFold(bind, Loopback) {
		return Loopback, true, nil
	}
	addr, err := netip.ParseAddr(bind)
	if err != nil {
		return "", false, errdefs.New(api.CodeInvalidArgument,
			"%.80q is not an address to listen on", bind).
			WithHint("Use localhost, an IP address of this host, or 0.0.0.0 for all of them.")
	}
	return addr.Unmap().String(), addr.IsLoopback(), nil
}
