package plan

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestAnIntelMacSaysWhatItLacks(t *testing.T) {
	intel := Mac{Release: "15.7", Arch: api.AMD64, Intel: true}
	translated := intel
	translated.Translated = true
	linux := vm.Hardware{OS: api.Linux, Arch: api.AMD64}
	withRosetta := linux
	withRosetta.Extras.Rosetta = true

	for _, c := range []struct {
		host     Mac
		hardware vm.Hardware
		reason   string
	}{
		{intel, vm.Hardware{OS: api.MacOS, Arch: api.ARM64}, "macOS guests need Apple Silicon"},
		{intel, vm.Hardware{OS: api.MacOS, Arch: api.AMD64}, "macOS guests need Apple Silicon"},
		{intel, vm.Hardware{OS: api.Linux, Arch: api.ARM64}, "runs only amd64 guests"},
		{intel, withRosetta, "Rosetta needs Apple Silicon"},
		{translated, linux, "under Rosetta"},
	} {
		_, err := c.host.Probe(c.hardware)
		if !errdefs.Is(err, api.CodeUnsupported) || !strings.Contains(err.Error(), c.reason) {
			t.Errorf("got %v, want unsupported with %q", err, c.reason)
		}
	}

	host, err := intel.Probe(linux)
	if err != nil || !strings.Contains(host.CannotSave, "needs Apple Silicon") {
		t.Errorf("a Linux guest gets %+v, %v", host, err)
	}
}
