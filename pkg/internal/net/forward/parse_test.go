package forward

import (
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Spec{
		"80":                       {Guest: Port(80)},
		"8080:80":                  {Host: Port(8080), Guest: Port(80)},
		"0.0.0.0::80":              {Bind: "0.0.0.0", Guest: Port(80)},
		"[::1]:8080:80":            {Bind: "::1", Host: Port(8080), Guest: Port(80)},
		"localhost:0:80":           {Bind: "localhost", Guest: Port(80)},
		"53/udp":                   {Guest: Port(53), Protocol: api.UDP},
		"80/TCP":                   {Guest: Port(80), Protocol: api.TCP},
		"8000-8010":                {Guest: Range{8000, 8010}},
		"8000-8010:80":             {Host: Range{8000, 8010}, Guest: Port(80)},
		"[::]:9000-9001:53-54/udp": {Bind: "::", Host: Range{9000, 9001}, Guest: Range{53, 54}, Protocol: api.UDP},
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "0", "80:", "65536", "-1:80", "web:80", "1:2:3:4", "80/", "80/sctp", "80/udp/udp", "::1:80:80",
		"90-80", "80-", "0-5", "1-2-3", "80:8000-8010", "1-2:1-3", "80/udp:80",
	} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %+v", text, got)
		}
	}
}

func TestRangesArePairedInOrder(t *testing.T) {
	spec, _ := Parse("9000-9001:80-81")
	parts := spec.Split()
	if len(parts) != 2 || parts[1] != (Spec{Host: Port(9001), Guest: Port(81)}) {
		t.Errorf("Split() = %+v", parts)
	}
	if spec.Matches(vm.Forward{HostPort: 9000, GuestPort: 81}) {
		t.Error("it names a forward that crosses the pairs")
	}
}

// Each part of a spec is a forward that the spec names, and that reads back as it is written.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"[::1]:8080:80", "1-3:4-6/udp", "10-20:5"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Parse(text)
		if err != nil {
			return
		}
		if spec.Bind, _, err = CleanBind(spec.Bind); err != nil {
			return
		}
		parts := spec.Split()
		last := parts[len(parts)-1]
		forward := vm.Forward{
			Bind:      last.Bind,
			HostPort:  max(last.Host.Last, 1),
			GuestPort: last.Guest.First,
			UDP:       last.Protocol == api.UDP,
		}
		again, err := Parse(forward.String())
		if err != nil || len(parts) != spec.Guest.Len() || !spec.Matches(forward) || !again.Matches(forward) {
			t.Errorf("%q ends with %s, which reads as %+v, %v", text, forward, again, err)
		}
	})
}
