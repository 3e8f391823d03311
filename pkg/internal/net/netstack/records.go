package netstack

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/mirage/mirage/pkg/internal/net/egress"
)

const (
	// answerSeconds is short so that a guest soon follows a change of the host's
	// resolver or of the rules.
	answerSeconds = 5
	maxTextChunk  = 255
)

type record = dnsmessage.ResourceBody

// lookUp finds the records of one type for a clean name.
func lookUp(
	ctx context.Context, gate *egress.Gate, name string, kind dnsmessage.Type,
) ([]record, error) {
	if kind == dnsmessage.TypeSRV && hidesService(gate, name) {
		return nil, nil
	}
	switch kind {
	case dnsmessage.TypeA:
		addrs, err := gate.Resolve(ctx, name)
		return convert(addrs, addressRecord), err
	case dnsmessage.TypeCNAME, dnsmessage.TypeMX, dnsmessage.TypeNS,
		dnsmessage.TypePTR, dnsmessage.TypeSRV, dnsmessage.TypeTXT:
		resolver, err := gate.Resolver(name)
		if err != nil {
			return nil, err
		}
		return lookUpOther(ctx, resolver, name, kind)
	}
	// The guest's network has no IPv6, and the host's resolver has no other types.
	// HTTPS and SVCB records must stay empty even if it could: they carry the keys of
	// Encrypted Client Hello, with which a browser sends a cover name that no rule matches.
	if !gate.Resolves(name) {
		return nil, egress.ErrRefused
	}
	return nil, nil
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

// lookUpOther asks the host's resolver for the records of a type other than A.
func lookUpOther(
	ctx context.Context, resolver egress.Resolver, name string, kind dnsmessage.Type,
) ([]record, error) {
	switch kind {
	case dnsmessage.TypeCNAME:
		target, err := resolver.LookupCNAME(ctx, name)
		if err != nil || strings.EqualFold(target, name+".") {
			return nil, err
		}
		return []record{&dnsmessage.CNAMEResource{CNAME: wireName(target)}}, nil
	case dnsmessage.TypeMX:
		found, err := resolver.LookupMX(ctx, name)
		return convert(found, mailRecord), err
	case dnsmessage.TypeNS:
		found, err := resolver.LookupNS(ctx, name)
		return convert(found, nameServerRecord), err
	case dnsmessage.TypeSRV:
		_, found, err := resolver.LookupSRV(ctx, "", "", name)
		return convert(found, serviceRecord), err
	case dnsmessage.TypeTXT:
		found, err := resolver.LookupTXT(ctx, name)
		return convert(found, textRecord), err
	default:
		return lookUpReverse(ctx, resolver, name)
	}
}

// lookUpReverse finds the PTR records of a name such as 4.3.2.1.in-addr.arpa. The guest's own
// network has none.
func lookUpReverse(ctx context.Context, resolver egress.Resolver, name string) ([]record, error) {
	reversed, ok := strings.CutSuffix(name, ".in-addr.arpa")
	octets := strings.Split(reversed, ".")
	slices.Reverse(octets)
	addr, err := netip.ParseAddr(strings.Join(octets, "."))
	if !ok || err != nil || egress.GuestAddr().Contains(addr) {
		return nil, &net.DNSError{Name: name, IsNotFound: true}
	}
	found, err := resolver.LookupAddr(ctx, addr.String())
	return convert(found, pointerRecord), err
}

func addressRecord(addr netip.Addr) record { return &dnsmessage.AResource{A: addr.As4()} }

func nameServerRecord(ns *net.NS) record { return &dnsmessage.NSResource{NS: wireName(ns.Host)} }

func pointerRecord(host string) record { return &dnsmessage.PTRResource{PTR: wireName(host)} }

func mailRecord(mx *net.MX) record {
	return &dnsmessage.MXResource{Pref: mx.Pref, MX: wireName(mx.Host)}
}

func serviceRecord(srv *net.SRV) record {
	return &dnsmessage.SRVResource{
		Priority: srv.Priority,
		Weight:   srv.Weight,
		Port:     srv.Port,
		Target:   wireName(srv.Target),
	}
}

func textRecord(text string) record {
	var chunks []string
	for len(text) > maxTextChunk {
		chunks = append(chunks, text[:maxTextChunk])
		text = text[maxTextChunk:]
	}
	return &dnsmessage.TXTResource{TXT: append(chunks, text)}
}

// wireName leaves a name that is too long empty, which then fails to pack.
func wireName(host string) dnsmessage.Name {
	name, _ := dnsmessage.NewName(strings.TrimSuffix(host, ".") + ".")
	return name
}

func convert[T any](found []T, toRecord func(T) record) []record {
	records := make([]record, len(found))
	for i, item := range found {
		records[i] = toRecord(item)
	}
	return records
}
