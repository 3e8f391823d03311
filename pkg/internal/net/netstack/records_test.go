package netstack

import (
	"context"
	"net"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
)

// mirrorRecords point to a CDN's name, as those of deb.debian.org do.
type mirrorRecords struct{ egress.Resolver }

func (mirrorRecords) LookupSRV(context.Context, string, string, string) (string, []*net.SRV, error) {
	return "", []*net.SRV{{Target: "map.cdn.test.", Port: 80}}, nil
}

func TestAptReachesAMirrorWhoseServiceRecordNamesACDN(t *testing.T) {
	world, guest := allowing(t, "*.debian.test", "map.cdn.test")
	world.Resolver = mirrorRecords{}
	world.Name("deb.debian.test", "203.0.113.1")
	world.Name("map.cdn.test", "203.0.113.1")
	world.Serve(t, "203.0.113.1:80", echoAtEnd)

	// apt connects to the record's target if there is one, but always sends the mirror's name.
	server := "deb.debian.test:80"
	if _, services, _ := guest.resolver().LookupSRV(t.Context(), "http", "tcp", "deb.debian.test."); len(services) > 0 {
		server = "map.cdn.test:80"
	}
	const request = "GET /debian/dists/stable/InRelease HTTP/1.1\r\nHost: deb.debian.test\r\n\r\n"
	if reply, err := guest.exchange(server, request); reply != request {
		t.Errorf("got %q, %v", reply, err)
	}
}

func TestWebServiceRecordsAreHiddenWhereAConnectionGoesByItsName(t *testing.T) {
	proxy := egress.NewProxy("proxy.test:3128", "proxy.test:3128", "near.test")
	for _, c := range []struct {
		mode  api.NetworkMode
		proxy egress.Proxy
		name  string
		want  int
	}{
		{api.NetAllowlist, egress.Proxy{}, "_http._tcp.far.test", 0},
		{api.NetAllowlist, egress.Proxy{}, "_https._tcp.far.test", 0},
		{api.NetAllowlist, egress.Proxy{}, "_db._tcp.far.test", 1},
		{api.NetPublic, proxy, "_http._tcp.far.test", 0},
		{api.NetPublic, proxy, "_http._tcp.near.test", 1},
		{api.NetPublic, egress.Proxy{}, "_http._tcp.far.test", 1},
	} {
		world := egresstest.NewWorld()
		world.Resolver = mirrorRecords{}
		gate := world.Gate(egresstest.Policy(t, c.mode, "*.far.test"), c.proxy)
		if found, err := lookUp(t.Context(), gate, c.name, dnsmessage.TypeSRV); len(found) != c.want || err != nil {
			t.Errorf("%s in %s: got %v, %v", c.name, c.mode, found, err)
		}
	}
}

func TestRecordsThatCouldHideAServersNameAreAlwaysEmpty(t *testing.T) {
	world := egresstest.NewWorld()
	world.Name("www.test", "203.0.113.1")
	server := newNameServer(world.Gate(egresstest.Policy(t, api.NetAllowlist, "www.test"), egress.Proxy{}))
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeHTTPS, dnsmessage.TypeSVCB} {
		question := dnsmessage.Question{Name: wireName("www.test"), Type: kind, Class: dnsmessage.ClassINET}
		if answers, code := server.resolve(t.Context(), question); len(answers) > 0 || code != dnsmessage.RCodeSuccess {
			t.Errorf("%s: got %v, %s", kind, answers, code)
		}
	}
}
