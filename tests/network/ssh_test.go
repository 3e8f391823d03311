package network

import (
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// testSSHForward checks that a forward resolves and connects as the guest does, under its rules.
func testSSHForward(t *testing.T, h *rig.Home, _ *rig.Namespace) {
	connections := serveTCP(t, ":7022", func(conn net.Conn) { _, _ = io.WriteString(conn, "reached") })
	config := filepath.Join(t.TempDir(), "config")
	rig.Must(t, os.WriteFile(config, []byte(h.Run("ssh-config", "box")), 0o600))
	for host, want := range map[string]string{"www.test": "reached", "intranet.test": "", "10.9.0.1": ""} {
		got, _ := exec.CommandContext(t.Context(), "ssh", "-F", config, "-W", host+":7022", "box.mirage").Output()
		rig.Equal(t, host, string(got), want)
	}
	rig.Equal(t, "the connections that left the guest", len(connections.with("")), 1)
}
