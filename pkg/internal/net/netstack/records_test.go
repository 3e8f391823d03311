package netstack

import (
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
	"github.com/mirage/mirage/pkg/internal/net/hostdns"
)

const (
	zoneStart = `SOA ns.a.test. john\.doe.a.test. 7 3600 600 86400 60`
	glue      = "ns.a.test. A 10.0.0.53"
)

// longText needs TCP on both sides of the gate.
var longText = "TXT" + strings.Repeat(` "`+strings.Repeat("x", 250)+`"`, 8)

// zone is what the host's name server knows.
var zone = []string{
	". NS ns.a.test.",
	"a.test. " + zoneStart,
	"a.test. NS ns.a.test.",
	"mail.a.test. MX 10 mx.a.test.",
	`mail.a.test. CAA 0 issue "ca.test"`,
	"mail.a.test. SSHFP 4 2 ABCD",
	`mail.a.test. NAPTR 1 2 "u" "sip" "" a.test.`,
	`mail.a.test. TYPE65280 \# 2 beef`,
	"long.a.test. " + longText,
	"alias.a.test. CNAME mail.a.test.",
	"www.a.test. A 10.0.0.1",
	"www.a.test. AAAA fd00::1",
	"www.a.test. HTTPS 1 . ech=AAAA",
	"www.a.test. SVCB 1 . ech=AAAA",
	`www.a.test. TXT "hello"`,
	"2.113.0.203.in-addr.arpa. PTR far.a.test.",
	"_db._tcp.a.test. SRV 0 0 27017 db.a.test.",
	"_http._tcp.deb.a.test. SRV 0 0 80 map.cdn.test.",
	"_https._tcp.deb.a.test. SRV 0 0 443 map.cdn.test.",
	"_http._tcp.near.test. SRV 0 0 80 map.cdn.test.",
}

func mustRecord(text string) dns.RR {
	record, err := dns.NewRR(text)
	if err != nil {
		panic(err)
	}
	return record
}

func answerFromZone(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	for _, text := range zone {
		record := mustRecord(text)
		if record.Header().Name != question.Name {
			continue
		}
		reply.Rcode = dns.RcodeSuccess
		if slices.Contains([]uint16{record.Header().Rrtype, dns.TypeANY}, question.Qtype) {
			reply.Answer = append(reply.Answer, record)
		}
	}
	if question.Name == "broken.a.test." {
		reply.Rcode = dns.RcodeRefused
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{mustRecord("a.test. " + zoneStart)}
	}
	reply.Extra = []dns.RR{mustRecord(glue)}
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(hostdns.MaxDatagram)
	}
	_ = w.WriteMsg(reply)
}

// serveZone gives the world two name servers on loopback, of which the first only fails.
func serveZone(t *testing.T, world *egresstest.World) {
	fail := func(w dns.ResponseWriter, query *dns.Msg) {
		_ = w.WriteMsg(new(dns.Msg).SetRcode(query, dns.RcodeServerFailure))
	}
	servers := []string{serveNames(t, fail), serveNames(t, answerFromZone)}
	world.NameServer = hostdns.Resolver{Servers: func() ([]string, error) { return servers, nil }}.Query
}

func serveNames(t *testing.T, handler dns.HandlerFunc) (address string) {
	var listen net.ListenConfig
	for range 100 {
		stream, err := listen.Listen(t.Context(), "tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = stream.Close() })
		packets, err := listen.ListenPacket(t.Context(), "udp", stream.Addr().String())
		if err != nil {
			continue // Another program has this port for UDP.
		}
		t.Cleanup(func() { _ = packets.Close() })
		go func() { _ = dns.ActivateAndServe(stream, nil, handler) }()
		go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
		return stream.Addr().String()
	}
	t.Fatal("no port is free")
	return ""
}

// ask returns the reply's code and its answers, without their names and times.
func ask(t *testing.T, gate *egress.Gate, name string, kind uint16) string {
	t.Helper()
	query, _ := new(dns.Msg).SetQuestion(name, kind).Pack()
	var reply dns.Msg
	if err := reply.Unpack(newNameServer(gate).answer(t.Context(), query, dns.MaxMsgSize)); err != nil {
		t.Fatal(err)
	}
	if len(reply.Extra) > 0 {
		t.Errorf("%s: the guest got %v besides", name, reply.Extra)
	}
	words := []string{dns.RcodeToString[reply.Rcode]}
	for _, record := range reply.Answer {
		if record.Header().Name != name || record.Header().Ttl != answerSeconds {
			t.Errorf("%s: got %s", name, record)
		}
		words = append(words, strings.Fields(record.String())[3:]...)
	}
	return strings.Join(words, " ")
}

func TestEveryTypeOfRecordIsPassedOn(t *testing.T) {
	for _, mode := range []api.NetworkMode{api.NetAllowlist, api.NetPublic, api.NetOpen} {
		world := egresstest.NewWorld()
		serveZone(t, world)
		world.Name("www.a.test", "203.0.113.1", "2001:db8::1")
		world.Name("hostsfile.a.test", "203.0.113.7")
		gate := world.Gate(egresstest.Policy(t, mode, "a.test", "*.a.test", "*.in-addr.arpa"), egress.Proxy{})
		for _, c := range []struct {
			name string
			kind uint16
			want string
		}{
			{"A.Test.", dns.TypeSOA, "NOERROR " + zoneStart},
			{"a.test.", dns.TypeNS, "NOERROR NS ns.a.test."},
			{"mail.a.test.", dns.TypeMX, "NOERROR MX 10 mx.a.test."},
			{"mail.a.test.", dns.TypeCAA, `NOERROR CAA 0 issue "ca.test"`},
			{"mail.a.test.", dns.TypeSSHFP, "NOERROR SSHFP 4 2 ABCD"},
			{"mail.a.test.", dns.TypeNAPTR, `NOERROR NAPTR 1 2 "u" "sip" "" a.test.`},
			{"mail.a.test.", 65280, `NOERROR TYPE65280 \# 2 beef`},
			{"long.a.test.", dns.TypeTXT, "NOERROR " + longText},
			{"alias.a.test.", dns.TypeCNAME, "NOERROR CNAME mail.a.test."},
			{"www.a.test.", dns.TypeAAAA, "NOERROR AAAA 2001:db8::1"},
			{"2.113.0.203.in-addr.arpa.", dns.TypePTR, "NOERROR PTR far.a.test."},
			{"7.113.0.203.in-addr.arpa.", dns.TypePTR, "NOERROR PTR hostsfile.a.test."},

			// The name exists, but has no such record.
			{"mail.a.test.", dns.TypeA, "NOERROR"},
			{"mail.a.test.", dns.TypeAAAA, "NOERROR"},
			{"mail.a.test.", dns.TypeTXT, "NOERROR"},
			{"hostsfile.a.test.", dns.TypeAAAA, "NOERROR"},
			{"hostsfile.a.test.", dns.TypeMX, "NOERROR"},
			{egress.HostName + ".", dns.TypeAAAA, "NOERROR"},
			{egress.HostName + ".", dns.TypeMX, "NOERROR"},

			{"gone.a.test.", dns.TypeA, "NXDOMAIN"},
			{"gone.a.test.", dns.TypeAAAA, "NXDOMAIN"},
			{"gone.a.test.", dns.TypeSOA, "NXDOMAIN"},
			{"gone.a.test.", dns.TypeHTTPS, "NXDOMAIN"},
			{"2.127.168.192.in-addr.arpa.", dns.TypePTR, "NXDOMAIN"},
			{"broken.a.test.", dns.TypeMX, "SERVFAIL"},
			{"a.test.", dns.TypeAXFR, "NOTIMP"},

			// These could hide a server's name, or give addresses past the gate.
			{"www.a.test.", dns.TypeHTTPS, "NOERROR"},
			{"www.a.test.", dns.TypeSVCB, "NOERROR"},
			{"www.a.test.", dns.TypeANY, `NOERROR TXT "hello"`},
		} {
			if got := ask(t, gate, c.name, c.kind); got != c.want {
				t.Errorf("%s %s in %s: got %.200s, want %.200s", c.name, dns.Type(c.kind), mode, got, c.want)
			}
		}
	}
}

func TestNoTypeOfQuestionGetsPastTheRules(t *testing.T) {
	for _, mode := range []api.NetworkMode{api.NetNone, api.NetAllowlist} {
		world := egresstest.NewWorld()
		gate := world.Gate(egresstest.Policy(t, mode, "*.b.test", "203.0.113.0/24"), egress.Proxy{})
		for kind := range uint16(300) {
			for _, name := range []string{".", "test.", "www.a.test.", "2.113.0.203.in-addr.arpa."} {
				if got := ask(t, gate, name, kind); got != "NXDOMAIN" && got != "NOTIMP" {
					t.Errorf("%s %s in %s: got %s", name, dns.Type(kind), mode, got)
				}
			}
		}
		if got := world.Lookups(); len(got) > 0 {
			t.Errorf("in %s the host was asked for %v", mode, got)
		}
	}
}

func TestAnswersThatDependOnTheModeOrAProxy(t *testing.T) {
	proxy := egress.NewProxy("proxy.test:3128", "proxy.test:3128", "near.test")
	const toCDN = "NOERROR SRV 0 0 80 map.cdn.test."
	for _, c := range []struct {
		mode  api.NetworkMode
		proxy egress.Proxy
		name  string
		kind  uint16
		want  string
	}{
		{api.NetAllowlist, egress.Proxy{}, "_http._tcp.deb.a.test.", dns.TypeSRV, "NOERROR"},
		{api.NetAllowlist, egress.Proxy{}, "_https._tcp.deb.a.test.", dns.TypeSRV, "NOERROR"},
		{api.NetAllowlist, egress.Proxy{}, "_db._tcp.a.test.", dns.TypeSRV, "NOERROR SRV 0 0 27017 db.a.test."},
		{api.NetPublic, proxy, "_http._tcp.deb.a.test.", dns.TypeSRV, "NOERROR"},
		{api.NetPublic, proxy, "_http._tcp.near.test.", dns.TypeSRV, toCDN},
		{api.NetPublic, egress.Proxy{}, "_http._tcp.deb.a.test.", dns.TypeSRV, toCDN},
		{api.NetPublic, egress.Proxy{}, ".", dns.TypeNS, "NOERROR NS ns.a.test."},
		{api.NetPublic, egress.Proxy{}, "inside.a.test.", dns.TypeAAAA, "NOERROR"},
		{api.NetOpen, egress.Proxy{}, "inside.a.test.", dns.TypeAAAA, "NOERROR AAAA fd00::1"},
		// A name that is left to the proxy gets an address, so it exists.
		{api.NetPublic, proxy, "unknown.test.", dns.TypeAAAA, "NOERROR"},
	} {
		world := egresstest.NewWorld()
		serveZone(t, world)
		world.Name("inside.a.test", "fd00::1")
		gate := world.Gate(egresstest.Policy(t, c.mode, "*.a.test"), c.proxy)
		if got := ask(t, gate, c.name, c.kind); got != c.want {
			t.Errorf("%s in %s: got %s, want %s", c.name, c.mode, got, c.want)
		}
	}
}

func TestAnEmptyAnswerNamesItsZone(t *testing.T) {
	world := egresstest.NewWorld()
	serveZone(t, world)
	gate := world.Gate(egresstest.Policy(t, api.NetPublic), egress.Proxy{})
	// Programs such as ACME clients find a name's zone this way.
	found := lookUp(t.Context(), gate, "mail.a.test", dns.TypeSOA)
	if len(found.answers) > 0 || len(found.authority) != 1 || found.authority[0].Header().Name != "a.test." {
		t.Errorf("got %+v", found)
	}
}

func TestAGuestsResolver(t *testing.T) {
	world, guest := allowing(t, "*.a.test")
	serveZone(t, world)
	world.Name("www.a.test", "203.0.113.1", "2001:db8::1", "::ffff:203.0.113.2")
	resolver, ctx := guest.resolver(), t.Context()

	want := []string{"2001:db8::1", "203.0.113.1", "203.0.113.2"}
	if got, err := resolver.LookupHost(ctx, "WWW.a.test."); !slices.Equal(slices.Sorted(slices.Values(got)), want) {
		t.Errorf("addresses: %v, %v", got, err)
	}
	if got, err := resolver.LookupTXT(ctx, "long.a.test."); !slices.Equal(got, []string{strings.Repeat("x", 2000)}) {
		t.Errorf("a text too long for a datagram: %v, %v", got, err)
	}
	_, broken := resolver.LookupMX(ctx, "broken.a.test.")
	_, missing := resolver.LookupHost(ctx, "gone.a.test.")
	_, refused := resolver.LookupHost(ctx, "b.test.")
	for err, notFound := range map[error]bool{broken: false, missing: true, refused: true} {
		if failure, ok := errors.AsType[*net.DNSError](err); !ok || failure.IsNotFound != notFound {
			t.Errorf("got %v, want not found: %v", err, notFound)
		}
	}
	if got := world.Lookups(); slices.Contains(got, "b.test") {
		t.Errorf("the host was asked for %v", got)
	}
}

func TestAptReachesAMirrorWhoseServiceRecordNamesACDN(t *testing.T) {
	world, guest := allowing(t, "*.a.test", "map.cdn.test")
	serveZone(t, world)
	world.Name("deb.a.test", "203.0.113.1")
	world.Name("map.cdn.test", "203.0.113.1")
	world.Serve(t, "203.0.113.1:80", echoAtEnd)

	// apt connects to the record's target if there is one, but always sends the mirror's name.
	server := "deb.a.test:80"
	if _, services, _ := guest.resolver().LookupSRV(t.Context(), "http", "tcp", "deb.a.test."); len(services) > 0 {
		server = "map.cdn.test:80"
	}
	const request = "GET /debian/dists/stable/InRelease HTTP/1.1\r\nHost: deb.a.test\r\n\r\n"
	if reply, err := guest.exchange(server, request); reply != request {
		t.Errorf("got %q, %v", reply, err)
	}
}
