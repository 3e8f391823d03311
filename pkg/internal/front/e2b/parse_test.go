package e2b

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestNetworksMeanWhatTheyDoInE2B(t *testing.T) {
	for _, c := range []struct {
		network     string
		hostDefault api.NetworkMode
		want        string
	}{
		{`{}`, api.NetPublic, "public []"},
		{`{}`, api.NetOpen, "public []"},
		{`{"allowOut": ["a.test"]}`, api.NetNone, "none [a.test]"},
		{`{"allowOut": ["a.test"], "rules": {}, "egressProxy": null}`, api.NetPublic, "public [a.test]"},
		{`{"allow_internet_access": false}`, api.NetPublic, "none []"},
		{`{"denyOut": ["0.0.0.0/0", "203.0.113.1"]}`, api.NetPublic, "none []"},
		{`{"denyOut": ["0.0.0.0/0"], "allowOut": ["*.a.test"]}`, api.NetPublic, "allowlist [*.a.test]"},
		{`{"denyOut": ["203.0.113.1"], "allowOut": ["0.0.0.0/0"]}`, api.NetPublic, "public []"},
	} {
		asked := rig.Decode[network](t, []byte(c.network))
		mode, allow, err := asked.rules(c.hostDefault)
		rig.Must(t, err)
		rig.Equal(t, c.network, fmt.Sprint(mode, " ", allow), c.want)
		rig.Equal(t, "the old rules would stay", allow == nil, false)
	}
}

func TestPortsAreUnderANameOfTheServer(t *testing.T) {
	for host, want := range map[string]string{
		"127.0.0.1:8765": "localhost:8765", "[::1]:8765": "localhost:8765", "127.0.0.1": "localhost",
		"vms.example.com": "vms.example.com",
	} {
		rig.Equal(t, host, portDomain(host), want)
	}
}

func FuzzAPortsHostNameLeadsBackToIt(f *testing.F) {
	f.Add(uint16(8080), "localhost:8765")
	f.Fuzz(func(t *testing.T, port uint16, domain string) {
		want := target{id: newID(), port: int(port)}
		got, ok := parsePortHost(fmt.Sprintf("%d-%s.%s", port, strings.ToUpper(want.id), domain))
		if !ok || got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func FuzzAFilterMatchesTheMetadataThatItWasMadeFrom(f *testing.F) {
	f.Add("team &=", "50% + more")
	f.Fuzz(func(t *testing.T, key, value string) {
		inner := url.Values{url.PathEscape(key): {url.PathEscape(value)}}
		parsed, err := parseFilter(url.Values{"metadata": {inner.Encode()}})
		rig.Must(t, err)
		with := func(value string) observed {
			return observed{sandbox: sandbox{Metadata: map[string]string{key: value}}}
		}
		rig.Equal(t, "the same value matches", parsed.matches(with(value)), true)
		rig.Equal(t, "another value matches", parsed.matches(with(value+"x")), false)
	})
}
