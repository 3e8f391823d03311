package supervisor

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestAMacRefusesTheSerialTransport(t *testing.T) {
	_, err := macDriver(config.TransportSerial).Probe(t.Context(), vm.Hardware{})
	if !errdefs.Is(err, api.CodeUnsupported) || !strings.Contains(errdefs.From(err).Hint, "config set transport auto") {
		t.Errorf("got %v", err)
	}
	for _, transport := range []config.Transport{config.TransportAuto, config.TransportVsock} {
		if _, refuses := macDriver(transport).(refusingDriver); refuses {
			t.Errorf("%s is refused", transport)
		}
	}
}
