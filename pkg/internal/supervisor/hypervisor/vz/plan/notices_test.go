package plan

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestTheClipboardOfAMacOSGuestGetsANotice(t *testing.T) {
	for _, c := range []struct {
		os                vm.OS
		clipboard, notice bool
	}{
		{os: vm.MacOS, clipboard: true, notice: true},
		{os: vm.MacOS},
		{os: vm.Linux, clipboard: true},
	} {
		host, err := m1.Probe(vm.Hardware{OS: c.os, Arch: vm.ARM64, Extras: vm.Extras{Clipboard: c.clipboard}})
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Contains(strings.Join(host.Notices, " "), "SPICE agent"); got != c.notice {
			t.Errorf("%+v: the notices are %q", c, host.Notices)
		}
	}
}
