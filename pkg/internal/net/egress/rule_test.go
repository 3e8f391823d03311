package egress

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

var spellings = map[string]string{
	"example.com":             "example.com",
	" Example.COM.:443\r":     "example.com:443",
	"*.example.com:8000-8100": "*.example.com:8000-8100",
	"bücher.example":          "xn--bcher-kva.example",
	"_ldap._tcp.corp":         "_ldap._tcp.corp",
	"10.1.2.3/8:5432":         "10.0.0.0/8:5432",
	"203.0.113.5/32":          "203.0.113.5",
	"::ffff:10.0.0.1":         "10.0.0.1",
	"[::ffff:10.0.0.0/104]:1": "10.0.0.0/8:1",
	"[2001:db8::1]":           "2001:db8::1",
	"[2001:db8::/32]:443":     "[2001:db8::/32]:443",
}

func TestRulesHaveOneSpelling(t *testing.T) {
	for text, want := range spellings {
		if rule, err := ParseRule(text); err != nil || rule.String() != want {
			t.Errorf("ParseRule(%q) = %v, %v; want %s", text, rule, err, want)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, text := range []string{
		"", "*", "*.", "a.*.com", "a..b", "-x.com", "a b", "a,b", "$(id).com",
		"https://example.com", "example.com/path",
		"example.com:", "example.com:0", "example.com:65536", "example.com:9-1",
		"10.0.0.0/33", "1.2.3", "0x7f.0x1", "2130706433",
		"localhost:80", "127.0.0.1:80", "::1", "::ffff:127.0.0.1", "fe80::1%eth0",
		strings.Repeat("a", 64) + ".com", strings.Repeat("a.", 1<<20),
	} {
		if rule, err := ParseRule(text); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("ParseRule(%.40q) = %v, %v", text, rule, err)
		}
	}
}

func TestWildcardCoversOnlyHostsUnderTheDomain(t *testing.T) {
	rule, _ := ParseRule("*.example.com:443")
	for name, want := range map[string]bool{
		"a.example.com": true, "a.b.example.com": true, "example.com": false, "badexample.com": false,
	} {
		if rule.Matches(name, 443) != want || rule.Matches(name, 80) {
			t.Errorf("%s: want %v on port 443 alone", name, want)
		}
	}
}

func TestParseMode(t *testing.T) {
	if mode, bridge, err := ParseMode("bridged:en0"); mode != api.NetBridged || bridge != "en0" || err != nil {
		t.Errorf("got %q, %q, %v", mode, bridge, err)
	}
	for _, text := range []string{"", "bridged", "bridged:", "bridged:a,helper=x", "public:x", "nat"} {
		if _, _, err := ParseMode(text); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("ParseMode(%q): %v", text, err)
		}
	}
	if _, _, err := ParseMode("pubilc"); !strings.Contains(errdefs.From(err).Hint, "Did you mean public") {
		t.Errorf("no suggestion in %q", errdefs.From(err).Hint)
	}
}

func TestNewPolicy(t *testing.T) {
	policy, err := NewPolicy(vm.Network{Allow: []string{"A.test", "a.test.", "b.test:1"}})
	if err != nil || !slices.Equal(policy.Rules(), []string{"a.test", "b.test:1"}) {
		t.Errorf("got %v, %v", policy.Rules(), err)
	}
	if _, err := NewPolicy(vm.Network{Allow: []string{HostName}}); !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("the host without a port: %v", err)
	}
	var many []string
	for i := range maxRules + 1 {
		many = append(many, fmt.Sprintf("h%d.test", i))
	}
	if _, err := NewPolicy(vm.Network{Allow: many}); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("too many rules: %v", err)
	}
}

func FuzzParseRule(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		if again, err := ParseRule(rule.String()); err != nil || again != rule {
			t.Errorf("%q is stored as %q, which reads as %v, %v", text, rule, again, err)
		}
	})
}
