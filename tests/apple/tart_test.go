//go:build linux

package apple

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/tartimage"
)

// likeTartsImages gives a Debian what Tart's images have: the account admin, a sudo that asks
// for no password, and an SSH server that runs once DHCP has given it an address.
const likeTartsImages = `set -e
useradd --create-home --shell /bin/sh admin
usermod --password "$(openssl passwd -1 admin)" admin
echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
echo 'Defaults !fqdn, !pam_session' >>/etc/sudoers.d/admin
cat >/sbin/launchd <<'END'
#!/bin/sh
until /busybox ip link set eth0 up; do sleep 0.2; done
/busybox udhcpc -q -i eth0 -s /sbin/take-lease
mkdir -p /run/sshd
exec /usr/sbin/sshd -D -o UsePAM=no
END
cat >/sbin/take-lease <<'END'
#!/bin/sh
[ "$1" != bound ] || /busybox ip address add "$ip/$mask" dev eth0
END
cat >/usr/local/sbin/shutdown <<'END'
#!/bin/sh
echo o >/proc/sysrq-trigger
END
chmod +x /sbin/launchd /sbin/take-lease /usr/local/sbin/shutdown`

// tartMac returns the folder of a macOS VM of Tart's, and its machine identifier.
func tartMac(t *testing.T, m mac, root string) (folder string, identifier []byte) {
	m.Run("image", "import", root, "server")
	m.Run("create", "donor", "--image", "server", "--memory", "256M", "--disk-size", "1G", "--start")
	m.Run("cp", "/bin/busybox", "donor:/busybox")
	m.Sh("donor", likeTartsImages)
	system := stopAsMacOS(t, m, "donor")
	system.Init = "/sbin/launchd"
	storage, err := json.Marshal(system)
	must(t, err)

	identifier = framework.NewIdentifier()
	config := fmt.Sprintf(`{"version": 1, "arch": %q, "cpuCount": 2, "cpuCountMin": 2, "memorySize": 268435456,
		"memorySizeMin": 268435456, "hardwareModel": %q, "ecid": %q}`, runtime.GOARCH,
		base64.StdEncoding.EncodeToString(system.Model()), base64.StdEncoding.EncodeToString(identifier))
	return tartimage.VM{Config: config, Disk: system.Root, NVRAM: storage}.Folder(t, "sequoia"), identifier
}

func TestATartMacGetsTheAgentBySSH(t *testing.T) {
	root := rig.ServerRoot(t)
	// The boot that brings the agent has a network, although nothing is allowed on it.
	rig.Isolate(t, func(*rig.Namespace) {
		bin := macBin(t)
		m := newMac(t, bin)
		m.MakeVolume()
		folder, identifier := tartMac(t, m, root)
		diskBefore := succeed(t, "cksum", filepath.Join(folder, "disk.img"))

		expect(t, m.Refused("invalid_argument", "import", folder, "--cpus", "1"), "at least 2 CPUs")
		m.Run("import", folder)
		if started := m.Try("start", "sequoia"); started.Code != 0 || strings.Contains(started.Stderr, "no agent") {
			t.Fatalf("start gave %+v", started)
		}

		// sudo asked for no password, so none may have reached the files.
		agent, err := os.ReadFile(filepath.Join(bin, "mirage-guest-darwin-arm64"))
		must(t, err)
		const installed = "sha256sum </usr/local/libexec/mirage-guest; " +
			"head -c 5 /Library/LaunchDaemons/org.mirage.guest.plist"
		rig.Equal(t, "the agent and its job", m.Sh("sequoia", installed),
			fmt.Sprintf("%x  -\n<?xml", sha256.Sum256(agent)))
		database := filepath.Join(m.Volume(), framework.PrivacyDatabase)
		expect(t, succeed(t, "sqlite3", database, "SELECT service FROM access"), "ScreenCapture")
		if calls := m.Read("calls"); strings.Contains(calls, "sudo") {
			t.Errorf("the host ran:\n%s", calls)
		}

		dir := m.Info("sequoia").Dir
		expect(t, succeed(t, "sh", "-c", `cat "$1"/*.password "$1"/vm.json`, "sh", dir),
			"admin\n", base64.StdEncoding.EncodeToString(identifier))
		rig.Equal(t, "Tart's own disk", succeed(t, "cksum", filepath.Join(folder, "disk.img")), diskBefore)
	})
}
