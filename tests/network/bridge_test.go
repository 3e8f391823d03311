package network

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestBridged(t *testing.T) {
	rig.Isolate(t, func(ns *rig.Namespace) {
		ns.IP("link", "add", "br0", "up", "type", "bridge")
		ns.IP("address", "add", "10.7.0.1/24", "dev", "br0")
		serveWeb(t, "10.7.0.1", say("neighbour"))

		// The namespace gets an /etc of its own, in which the test is the administrator.
		etc := t.TempDir()
		rig.Must(t, os.Mkdir(filepath.Join(etc, "qemu"), 0o755))
		permit := func(line string) {
			rig.Must(t, os.WriteFile(filepath.Join(etc, "qemu/bridge.conf"), []byte(line), 0o644))
		}
		ns.Run("mount", "--bind", etc, "/etc")

		h := rig.New(t)
		permit("deny all\n")
		rig.Contains(t, h.Refused("unsupported", "run", "--net", "bridged:br0", "--", "true"), "allow br0")

		permit("allow br0\n")
		busybox := filepath.Join(t.TempDir(), "busybox")
		rig.Must(t, os.WriteFile(busybox, []byte(h.Run("run", "--cold", "--", "cat /bin/busybox")), 0o755))
		const dhcpSettings = "interface br0\nstart 10.7.0.9\nend 10.7.0.9\n" +
			"opt subnet 255.255.255.0\nlease_file /etc/leases\n"
		rig.Must(t, os.WriteFile(filepath.Join(etc, "udhcpd.conf"), []byte(dhcpSettings), 0o644))
		ns.Run(busybox, "udhcpd", "-a", "1", "/etc/udhcpd.conf") // ends with the namespace

		got := h.Try("run", "--net", "bridged:br0", "--", "ip address show eth0; "+fetch+"http://10.7.0.1/")
		rig.Contains(t, got.Stdout+got.Stderr, "mtu 1500", "inet 10.7.0.9/24", "neighbour", "rules do not apply")
	})
}
