package images

import (
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestSystemdBootsWithTheAgentAsAService(t *testing.T) {
	h := newHome(t)
	h.Run("image", "import", debianRoot(t), "debian")
	h.Refused("invalid_argument", "create", "server", "--image", "debian", "--init", "/sbin/init single")
	h.Run("create", "server", "--image", "debian", "--init", "/sbin/init", "--start")
	rig.Equal(t, "PID 1", h.Sh("server", "cat /proc/1/comm"), "systemd")
	rig.Equal(t, "the system", h.Sh("server", "systemctl is-system-running --wait || systemctl --failed"), "running")
	rig.Equal(t, "the agent", h.Sh("server", "systemctl is-active mirage-guest"), "active")

	h.Run("stop", "server")
	rig.Contains(t, h.Run("logs", "server", "--source", "console"), "Power down")
}
