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

// Range is the ports from First to Last. The zero value leaves the choice open.
type Range struct{ First, Last int }

// Port returns the range of one port, which is open for 0.
func Port(port int) Range { return Range{First: port, Last: port} }

// Len returns how many ports the range has.
func (r Range) Len() int {
	if r == (Range{}) {
		return 0
	}
	return r.Last - r.First + 1
}

func (r Range) admits(port int) bool { return r == Range{} || r.First <= port && port <= r.Last }

func (r Range) String() string {
	if r.First == r.Last {
		return strconv.Itoa(r.First)
	}
	return strconv.Itoa(r.First) + "-" + strconv.Itoa(r.Last)
}

// Spec is one or more forwards as a user writes them. What was left out is zero.
type Spec struct {
	Bind        string
	Host, Guest Range
	Protocol    api.Protocol
}

// Parse reads [[BIND:]HOSTPORT:]GUESTPORT[/PROTOCOL], in which each port may be a range.
func Parse(text string) (Spec, error) {
	spec, ok := parse(text)
	if !ok {
		return Spec{}, errdefs.New(api.CodeInvalidArgument, "%.80q is not a port forward", text).
			WithHint("Write GUESTPORT, HOSTPORT:GUESTPORT or ADDRESS:HOSTPORT:GUESTPORT, and /udp after it for UDP. " +
				"A port is from 1 to 65535, or a range such as 8000-8010. An IPv6 address goes in brackets.")
	}
	if spec.Guest.Len() > 1 && spec.Host.Len() != 0 && spec.Host.Len() != spec.Guest.Len() {
		return Spec{}, errdefs.New(api.CodeInvalidArgument, "the two sides of %.80q differ in length", text).
			WithHint("Give as many ports on the host as in the guest, as in 9000-9010:8000-8010.")
	}
	return spec, nil
}

func parse(text string) (spec Spec, ok bool) {
	text, protocol, hasProtocol := strings.Cut(text, "/")
	spec.Protocol = api.Protocol(strings.ToLower(protocol))
	if hasProtocol && spec.Protocol != api.TCP && spec.Protocol != api.UDP {
		return Spec{}, false
	}
	hostPorts, guestPorts := "", text
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		hostPorts, guestPorts = text[:colon], text[colon+1:]
	}
	if bind, ports, err := net.SplitHostPort(hostPorts); err == nil {
		spec.Bind = bind
		hostPorts = ports
	}
	spec.Guest, ok = parseRange(guestPorts)
	if ok && hostPorts != "" && hostPorts != "0" {
		spec.Host, ok = parseRange(hostPorts)
	}
	return spec, ok
}

func parseRange(text string) (ports Range, ok bool) {
	firstText, lastText, isRange := strings.Cut(text, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	ok = firstErr == nil && lastErr == nil && 0 < first && first <= last
	return Range{First: int(first), Last: int(last)}, ok
}

// Split returns a spec for each of the guest's ports. As with Docker, a range on the host for one
// port in the guest stays whole, and means any free port of that range.
func (s Spec) Split() []Spec {
	if s.Guest.Len() <= 1 {
		return []Spec{s}
	}
	parts := make([]Spec, s.Guest.Len())
	for i := range parts {
		parts[i] = s
		parts[i].Guest = Port(s.Guest.First + i)
		if s.Host.Len() > 0 {
			parts[i].Host = Port(s.Host.First + i)
		}
	}
	return parts
}

// Matches reports whether the spec names a forward. What it leaves out matches any.
func (s Spec) Matches(f vm.Forward) bool {
	arePaired := s.Guest.Len() <= 1 || s.Host.Len() == 0 || f.HostPort-s.Host.First == f.GuestPort-s.Guest.First
	return s.Guest.admits(f.GuestPort) && s.Host.admits(f.HostPort) && arePaired &&
		(s.Bind == "" || s.Bind == f.Bind) &&
		(s.Protocol == "" || s.Protocol == f.Protocol())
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
