package egress_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
)

var guarded = []string{
	"127.0.0.1", "127.8.8.8", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1",
	"169.254.1.1", "169.254.169.254", "168.63.129.16", "100.100.100.200", "224.0.0.1",
	"255.255.255.255", "192.168.127.1", egresstest.OwnAddress,
	"::", "::1", "fe80::1", "fd00:ec2::254", "fc00::1", "::ffff:127.0.0.1", "::ffff:10.0.0.1",
	"::ffff:" + egresstest.OwnAddress, egresstest.Neighbour,
	"64:ff9b::a00:1", "2002:a00:1::", "::10.0.0.1",
}

func tcpTo(address string) egress.Flow {
	return egress.Flow{Protocol: egress.TCP, To: netip.MustParseAddrPort(address)}
}

func resolve(t *testing.T, gate *egress.Gate, name string) netip.Addr {
	t.Helper()
	addrs, err := gate.Resolve(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return addrs[0]
}

func TestGuardedAddressesAreNeverDialled(t *testing.T) {
	for _, mode := range []api.NetworkMode{api.NetPublic, api.NetAllowlist} {
		for _, addr := range guarded {
			world := egresstest.NewWorld()
			world.Name("rebound.test", addr)
			policy := egresstest.Policy(t, mode, "rebound.test", "0.0.0.0/0", "::/0")
			gate := world.Gate(policy, egress.NewProxy("proxy.test", "proxy.test", ""))
			for _, to := range []netip.Addr{netip.MustParseAddr(addr), resolve(t, gate, "rebound.test")} {
				for _, protocol := range []egress.Protocol{egress.TCP, egress.UDP} {
					flow := egress.Flow{Protocol: protocol, To: netip.AddrPortFrom(to, 80)}
					if _, err := gate.Dial(t.Context(), flow); !errors.Is(err, egress.ErrRefused) {
						t.Errorf("%s, %s to %s as %s: %v", mode, protocol, addr, to, err)
					}
				}
			}
			if dials := world.Dials(); len(dials) > 0 {
				t.Errorf("%s, %s: dialled %v", mode, addr, dials)
			}
		}
	}
}

func TestWhatEachRuleOpens(t *testing.T) {
	for _, c := range []struct {
		mode           api.NetworkMode
		rule, to, dial string
	}{
		{api.NetPublic, "a.test", "203.0.113.1:22", "203.0.113.1:22"},
		{api.NetPublic, "10.0.0.0/8:5432", "10.1.2.3:5432", "10.1.2.3:5432"},
		{api.NetPublic, "10.0.0.0/8:5432", "10.1.2.3:22", ""},
		{api.NetPublic, "169.254.0.0/16", "169.254.169.254:80", ""},
		{api.NetPublic, "169.254.169.254", "169.254.169.254:80", "169.254.169.254:80"},
		{api.NetPublic, "198.51.100.0/24", egresstest.OwnAddress + ":80", egresstest.OwnAddress + ":80"},
		{api.NetPublic, "host.mirage.internal:81", "192.168.127.254:81", "127.0.0.1:81 [::1]:81"},
		{api.NetAllowlist, "host.mirage.internal:81", "192.168.127.254:81", "127.0.0.1:81 [::1]:81"},
		{api.NetAllowlist, "host.mirage.internal:81", "192.168.127.254:82", ""},
		{api.NetAllowlist, "*.internal", "192.168.127.254:81", ""},
		{api.NetAllowlist, "192.168.0.0/16", "192.168.127.254:81", ""},
		{api.NetAllowlist, "203.0.113.0/24:80-90", "203.0.113.1:90", "203.0.113.1:90"},
		{api.NetAllowlist, "a.test", "203.0.113.1:80", ""},
		{api.NetOpen, "a.test", "10.1.2.3:22", "10.1.2.3:22"},
		{api.NetOpen, "a.test", "192.168.127.254:22", "127.0.0.1:22 [::1]:22"},
		{api.NetOpen, "a.test", "0.0.0.0:22", ""},
		{api.NetNone, "203.0.113.1", "203.0.113.1:80", ""},
	} {
		world := egresstest.NewWorld()
		_, _ = world.Gate(egresstest.Policy(t, c.mode, c.rule), egress.Proxy{}).Dial(t.Context(), tcpTo(c.to))
		got := strings.Join(world.Dials(), " ")
		if got != c.dial || (world.Last().Verdict == egress.Refused) != (c.dial == "") {
			t.Errorf("%+v: dialled %q, logged %+v", c, got, world.Last())
		}
	}
}

func TestANameAdmitsOnlyWhatThisVMResolved(t *testing.T) {
	world := egresstest.NewWorld()
	world.Name("a.test", "203.0.113.1")
	world.Name("b.test", "203.0.113.2")
	policy := egresstest.Policy(t, api.NetAllowlist, "a.test:443", "b.test")
	gate, other := world.Gate(policy, egress.Proxy{}), world.Gate(policy, egress.Proxy{})
	resolve(t, gate, "a.test")
	resolve(t, gate, "b.test")

	for claim, want := range map[string]bool{
		"": true, "A.Test.": true, "b.test": false, "c.test": false, "203.0.113.1": false,
	} {
		flow := tcpTo("203.0.113.1:443")
		flow.Claim = claim
		if pass, err := gate.Check(flow); (err == nil) != want || pass.ByName != want {
			t.Errorf("claim %q: %+v, %v", claim, pass, err)
		}
	}
	if _, err := gate.Check(tcpTo("203.0.113.1:22")); err == nil || world.Last().Allow != "a.test:22" {
		t.Errorf("another port: %v, logged %+v", err, world.Last())
	}
	quic := egress.Flow{Protocol: egress.UDP, To: netip.MustParseAddrPort("203.0.113.1:443")}
	if _, err := gate.Check(quic); err == nil {
		t.Error("QUIC got round the check of names")
	}
	if _, err := other.Check(tcpTo("203.0.113.1:443")); err == nil {
		t.Error("one VM's answer admitted another VM")
	}
	other.Remember(gate.Answers())
	if _, err := other.Check(tcpTo("203.0.113.1:443")); err != nil {
		t.Errorf("a fork lost its source's answer: %v", err)
	}
	gate.SetPolicy(egresstest.Policy(t, api.NetAllowlist, "b.test"))
	if _, err := gate.Check(tcpTo("203.0.113.1:443")); err == nil {
		t.Error("an answer outlived its rule")
	}
}

func TestOtherNamesNeverReachTheResolver(t *testing.T) {
	world := egresstest.NewWorld()
	gate := world.Gate(egresstest.Policy(t, api.NetAllowlist, "a.test"), egress.Proxy{})
	_, addressErr := gate.Resolve(t.Context(), "data.a.test")
	_, textErr := gate.Resolver("data.b.test")
	if !errors.Is(addressErr, egress.ErrRefused) || !errors.Is(textErr, egress.ErrRefused) || len(world.Lookups()) > 0 {
		t.Errorf("got %v and %v after looking up %v", addressErr, textErr, world.Lookups())
	}
}

func TestAnIPv6OnlyHostGetsAStandIn(t *testing.T) {
	world := egresstest.NewWorld()
	world.Name("six.test", "2001:db8::6")
	gate := world.Gate(egresstest.Policy(t, api.NetAllowlist, "six.test"), egress.Proxy{})
	standIn := netip.AddrPortFrom(resolve(t, gate, "six.test"), 22)
	_, _ = gate.Dial(t.Context(), egress.Flow{Protocol: egress.TCP, To: standIn})
	if got := world.Dials(); !slices.Equal(got, []string{"[2001:db8::6]:22"}) {
		t.Errorf("dialled %v", got)
	}
}

func TestTheOfferedRuleLiftsTheRefusal(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		addr := rapid.OneOf(
			rapid.Map(rapid.SampledFrom(guarded), netip.MustParseAddr),
			rapid.Map(rapid.SliceOfN(rapid.Byte(), 4, 4), func(raw []byte) netip.Addr {
				return netip.AddrFrom4([4]byte(raw))
			}),
		).Draw(rt, "addr")
		mode := rapid.SampledFrom([]api.NetworkMode{api.NetPublic, api.NetAllowlist}).Draw(rt, "mode")
		world := egresstest.NewWorld()
		world.Name("a.test", addr.String())
		gate := world.Gate(egresstest.Policy(t, mode, "a.test:443"), egress.Proxy{})
		if rapid.Bool().Draw(rt, "by name") {
			addr = resolve(t, gate, "a.test")
		}
		flow := egress.Flow{Protocol: egress.TCP, To: netip.AddrPortFrom(addr, rapid.Uint16Min(1).Draw(rt, "port"))}
		if _, err := gate.Check(flow); err == nil || world.Last().Allow == "" {
			return
		}
		gate.SetPolicy(egresstest.Policy(t, mode, "a.test:443", world.Last().Allow))
		if _, err := gate.Check(flow); err != nil {
			rt.Fatalf("still refused: %+v", world.Events())
		}
	})
}

func TestRefusalsExplainsWhatIsNewInTheLog(t *testing.T) {
	path := filepath.Join(t.TempDir(), "network.log")
	log, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	const old = `{"time":"2020-01-01T00:00:00Z","verdict":"refused","host":"old.test","reason":"long ago"}`
	_, _ = log.WriteString(old + "\n")
	record, since := egress.LogTo(log), time.Now().Add(-time.Minute)
	for range 2 {
		record(egress.Event{
			Verdict: egress.Refused,
			Host:    "a.test",
			Address: "203.0.113.1:22",
			Reason:  "why",
			Allow:   "a.test:22",
		})
		record(egress.Event{Verdict: egress.Refused, Protocol: egress.DNS, Host: "_http._tcp.a.test"})
		record(egress.Event{Verdict: egress.Allowed, Host: "b.test"})
	}
	_, _ = log.WriteString(`{"time":"20`)
	sentence, rules := egress.Explain(egress.Refusals(path, since))
	if sentence != "The VM's network rules refused a.test:22 (why)." || !slices.Equal(rules, []string{"a.test:22"}) {
		t.Errorf("got %q, %v", sentence, rules)
	}
}
