package hypervisor_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestASettingThatADriverDoesNotKnowIsRefused(t *testing.T) {
	hardware := vm.Hardware{
		OS:      api.Linux,
		CPUs:    2,
		Display: vm.Display{Width: 800, Height: 600},
		Extras:  vm.Extras{Audio: true},
	}
	if err := hypervisor.CheckSettings(hardware, []string{"display", "audio"}); err != nil {
		t.Errorf("a driver that knows both answered %v", err)
	}
	for known, refused := range map[string]string{"display": "audio", "audio": "display"} {
		err := hypervisor.CheckSettings(hardware, []string{known})
		if !errdefs.Is(err, api.CodeUnsupported) || !strings.HasSuffix(err.Error(), refused) {
			t.Errorf("a driver that knows only %s answered %v", known, err)
		}
	}
}
