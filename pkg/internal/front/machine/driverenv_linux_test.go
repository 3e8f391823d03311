package machine_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/tests/rig"
)

func TestASupervisorGetsWhatItsDriverReads(t *testing.T) {
	t.Setenv("GITHUB_ACTIONS", "true")
	svc := machinetest.New(t)
	settings := svc.Settings
	settings.Transport = config.TransportSerial
	svc = services.New(svc.Home, settings, services.Options{})
	v := machinetest.Running(t, svc, "box")
	env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", v.Status.PID))
	rig.Must(t, err)
	rig.Contains(t, string(env), control.TransportVariable+"=serial", "GITHUB_ACTIONS=true")
}
