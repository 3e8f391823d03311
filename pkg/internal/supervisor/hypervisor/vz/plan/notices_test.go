package plan

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestTheClipboardOfAMacOSGuestGetsANotice(t *testing.T) {
	for _, c := range []struct {
		os                api.OS
		clipboard, notice bool
	}{
		{os: api.MacOS, clipboard: true, notice: true},
		{os: api.MacOS},
		{os: api.Linux, clipboard: true},
	} {
		host, err := m1.Probe(vm.Hardware{OS: c.os, Arch: api.ARM64, Extras: vm.Extras{Clipboard: c.clipboard}})
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Contains(strings.Join(host.Notices, " "), "SPICE agent"); got != c.notice {
			t.Errorf("%+v: the notices are %q", c, host.Notices)
		}
	}
}
