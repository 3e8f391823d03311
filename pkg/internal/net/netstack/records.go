package netstack

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

// answerSeconds is short so that a guest soon follows a change of the host's
// resolver or of the rules.
const answerSeconds = 5

// finding is the content of a reply. The zero value says that the name exists, but has no
// record of the type that was asked for.
type finding struct {
	code    int
	answers []dns.RR
	// authority has the zone's SOA record when there is no answer.
	authority []dns.RR
}

// lookUp finds the records of one type for a clean name, or for egress.Root.
func lookUp(ctx context.Context, gate *egress.Gate, name string, kind uint16) finding {
	switch {
	case kind == dns.TypeSRV && hidesService(gate, name):
		return finding{}
	case isRewritten(kind) && name != egress.Root:
		return lookUpAddresses(ctx, gate, name, kind)
	case name == egress.HostName:
		return finding{}
	}
	resolver, err := gate.Resolver(name)
	if err != nil {
		return finding{code: dns.RcodeNameError}
	}
	if addr, isReverse := addressOfReverse(name); isReverse {
		if egress.GuestAddr().Contains(addr) {
			return finding{code: dns.RcodeNameError}
		}
		if kind == dns.TypePTR {
			return lookUpPointers(ctx, resolver, name, addr)
		}
	}
	found := query(ctx, resolver, name, kind)
	// The name servers know nothing of the hosts file, a search domain or a proxy.
	if found.code == dns.RcodeNameError && len(found.answers) == 0 {
		if _, err := gate.ResolveIPv6(ctx, name); err == nil {
			return finding{}
		}
	}
	return found
}

// isRewritten reports whether records of a type never go from a name server to the guest.
// Addresses come through the gate. HTTPS and SVCB records stay empty: they carry the keys of
// Encrypted Client Hello, with which a browser sends a cover name that no rule matches.
func isRewritten(kind uint16) bool {
	return kind == dns.TypeA || kind == dns.TypeAAAA || kind == dns.TypeHTTPS || kind == dns.TypeSVCB
}

// hidesService reports whether the SRV records of a name are kept from the guest. apt
// connects to the target of a web server's record, but still sends the first name as its
// Host. Without a record it looks up the name that it sends, as other clients do.
func hidesService(gate *egress.Gate, name string) bool {
	for _, prefix := range []string{"_http._tcp.", "_https._tcp."} {
		if host, ok := strings.CutPrefix(name, prefix); ok {
			return gate.GoesByName(host)
		}
	}
	return false
}

// lookUpAddresses answers for the types of isRewritten. They must agree on whether a name
// exists, since musl gives up if either of its two questions says that it does not.
func lookUpAddresses(ctx context.Context, gate *egress.Gate, name string, kind uint16) (found finding) {
	resolve := gate.ResolveIPv6
	if kind == dns.TypeA {
		resolve = gate.Resolve
	}
	addrs, err := resolve(ctx, name)
	failure, _ := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, egress.ErrRefused):
		return finding{code: dns.RcodeNameError}
	case failure != nil && failure.IsNotFound:
		return explainMissingAddress(ctx, gate, name)
	case err != nil:
		return finding{code: dns.RcodeServerFailure}
	}
	for _, addr := range addrs {
		switch kind {
		case dns.TypeA:
			found.answers = append(found.answers, &dns.A{Hdr: recordHeader(name, kind), A: addr.AsSlice()})
		case dns.TypeAAAA:
			found.answers = append(found.answers, &dns.AAAA{Hdr: recordHeader(name, kind), AAAA: addr.AsSlice()})
		}
	}
	return found
}

// explainMissingAddress tells a name that does not exist from one that has no address, which
// the host's resolver does not.
func explainMissingAddress(ctx context.Context, gate *egress.Gate, name string) finding {
	resolver, err := gate.Resolver(name)
	if err != nil {
		return finding{code: dns.RcodeNameError}
	}
	found := query(ctx, resolver, name, dns.TypeA)
	if found.code != dns.RcodeSuccess {
		found.code = dns.RcodeNameError
	}
	return found
}

// query passes on what the host's name servers say, less what the guest must not have.
func query(ctx context.Context, resolver egress.Resolver, name string, kind uint16) finding {
	packed, err := resolver.Query(ctx, name, kind)
	var reply dns.Msg
	if err != nil || reply.Unpack(packed) != nil {
		return finding{code: dns.RcodeServerFailure}
	}
	found := finding{code: reply.Rcode}
	for _, record := range reply.Answer {
		if !isRewritten(record.Header().Rrtype) {
			found.answers = append(found.answers, shortLived(record))
		}
	}
	for _, record := range reply.Ns {
		if record.Header().Rrtype == dns.TypeSOA {
			found.authority = append(found.authority, shortLived(record))
		}
	}
	return found
}

func shortLived(record dns.RR) dns.RR {
	record.Header().Ttl = min(record.Header().Ttl, answerSeconds)
	return record
}

// addressOfReverse reads a name such as 4.3.2.1.in-addr.arpa.
func addressOfReverse(name string) (addr netip.Addr, ok bool) {
	reversed, ok := strings.CutSuffix(name, ".in-addr.arpa")
	octets := strings.Split(reversed, ".")
	slices.Reverse(octets)
	addr, err := netip.ParseAddr(strings.Join(octets, "."))
	return addr, ok && err == nil
}

// lookUpPointers asks the host's resolver first, so that its hosts file applies.
func lookUpPointers(
	ctx context.Context, resolver egress.Resolver, name string, addr netip.Addr,
) (found finding) {
	hosts, _ := resolver.LookupAddr(ctx, addr.String())
	if len(hosts) == 0 {
		return query(ctx, resolver, name, dns.TypePTR)
	}
	for _, host := range hosts {
		found.answers = append(found.answers, &dns.PTR{Hdr: recordHeader(name, dns.TypePTR), Ptr: dns.Fqdn(host)})
	}
	return found
}

func recordHeader(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: dns.Fqdn(name), Rrtype: kind, Class: dns.ClassINET, Ttl: answerSeconds}
}
