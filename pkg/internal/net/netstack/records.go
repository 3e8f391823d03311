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
func lookUp(ctx context.Context, gate *egress.Gate, name string, kind dnsmessage.Type) ([]record, error) {
	if kind == dnsmessage.TypeSRV && hidesService(gate, name) {
		return nil, nil
	}
	switch kind {
	case dnsmessage.TypeA:
		addrs, err := gate.Resolve(ctx, name)
		return convert(addrs, func(addr netip.Addr) record { return &dnsmessage.AResource{A: addr.As4()} }), err
	case dnsmessage.TypeCNAME, dnsmessage.TypeMX, dnsmessage.TypeNS, dnsmessage.TypePTR, dnsmessage.TypeSRV, dnsmessage.TypeTXT:
		resolver, err := gate.Resolver(name)
		if err != nil {
			return nil, err
		}
		return lookUpOther(ctx, resolver, name, kind)
	}
	// The guest's network has no IPv6, and the host's resolver tells no other type.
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

func lookUpOther(ctx context.Context, resolver egress.Resolver, name string, kind dnsmessage.Type) ([]record, error) {
	switch kind {
	case dnsmessage.TypeCNAME:
		target, err := resolver.LookupCNAME(ctx, name)
		if err != nil || strings.EqualFold(target, name+".") {
			return nil, err
		}
		return []record{&dnsmessage.CNAMEResource{CNAME: wireName(target)}}, nil
	case dnsmessage.TypeMX:
		found, err := resolver.LookupMX(ctx, name)
		return convert(found, func(mx *net.MX) record { return &dnsmessage.MXResource{Pref: mx.Pref, MX: wireName(mx.Host)} }), err
	case dnsmessage.TypeNS:
		found, err := resolver.LookupNS(ctx, name)
		return convert(found, func(ns *net.NS) record { return &dnsmessage.NSResource{NS: wireName(ns.Host)} }), err
	case dnsmessage.TypeSRV:
		_, found, err := resolver.LookupSRV(ctx, "", "", name)
		return convert(found, func(srv *net.SRV) record {
			return &dnsmessage.SRVResource{Priority: srv.Priority, Weight: srv.Weight, Port: srv.Port, Target: wireName(srv.Target)}
		}), err
	case dnsmessage.TypeTXT:
		found, err := resolver.LookupTXT(ctx, name)
		return convert(found, textRecord), err
	}
	reversed, ok := strings.CutSuffix(name, ".in-addr.arpa")
	octets := strings.Split(reversed, ".")
	slices.Reverse(octets)
	addr, err := netip.ParseAddr(strings.Join(octets, "."))
	if !ok || err != nil || egress.GuestAddr().Contains(addr) {
		return nil, &net.DNSError{Name: name, IsNotFound: true}
	}
	found, err := resolver.LookupAddr(ctx, addr.String())
	return convert(found, func(host string) record { return &dnsmessage.PTRResource{PTR: wireName(host)} }), err
}

func textRecord(text string) record {
	var chunks []string
	for ; len(text) > maxTextChunk; text = text[maxTextChunk:] {
		chunks = append(chunks, text[:maxTextChunk])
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
