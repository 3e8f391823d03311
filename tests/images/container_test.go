package images

import (
	"archive/tar"
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/tests/rig"
)

func symlink(name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}}
}

func ownedByApp(e entry, mode int64) entry {
	e.Uid = 7
	e.Mode = mode
	return e
}

// containerValues are shell lines, each with what it prints in a container.
var containerValues = []struct{ line, want string }{
	{`awk '$2 ~ "^/(proc|sys|dev|dev/.*|sys/fs/cgroup)$" { print $2 "=" $3 }' /etc/mtab | sort -u | xargs`,
		"/dev/mqueue=mqueue /dev/pts=devpts /dev/shm=tmpfs /dev=devtmpfs /proc=proc " +
			"/sys/fs/cgroup=cgroup2 /sys=sysfs"},
	{"cd /dev; stat -Lc %a null zero full random urandom tty ptmx pts/ptmx fuse net/tun | uniq", "666"},
	{"for l in fd stdin stdout stderr core; do readlink /dev/$l; done | xargs",
		"/proc/self/fd /proc/self/fd/0 /proc/self/fd/1 /proc/self/fd/2 /proc/kcore"},
	{"stat -c %a /tmp /dev/shm /dev/mqueue /run/lock | uniq", "1777"},
	{"echo out >/dev/stdout; (echo err >/dev/stderr) 2>&1", "out\nerr"},
	{"umask; ulimit -n; ulimit -Hn; ulimit -u", "0022\n65536\n1048576\nunlimited"},
	{"grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -f2 | uniq", "0000000000000000"},
	{"cd /proc/sys/net/ipv4; cat ip_unprivileged_port_start ping_group_range", "0\n0\t2147483647"},
	{"cd /proc/sys; cat fs/inotify/max_user_watches fs/inotify/max_user_instances vm/max_map_count fs/file-max",
		"1048576\n8192\n1048576\n9223372036854775807"},
	{"cd /proc/sys; cat vm/swappiness net/ipv4/conf/eth0/log_martians", "7\n1"},
	{"cd /var/run; stat -c '%u %a' . app app/settings app/large; cat link; wc -c <app/large",
		"7 775\n7 750\n7 640\n7 600\nfrom the image\n5242880"},
	{"stat -c '%u %a' /srv/data", "0 755"},
	{"cat /etc/resolv.conf /etc/hostname; hostname -i", "# This VM has no network.\nbox\n127.0.1.1"},
}

func TestAContainerImageFindsWhatItExpects(t *testing.T) {
	layout := layoutOf(t, v1.Config{Volumes: map[string]struct{}{"/srv/data": {}}}, layerOf(t,
		folder("bin"), copyOf(t, "bin/busybox", "/bin/busybox"), symlink("bin/sh", "busybox"),
		file("etc/mtab", "/dev/of-the-builder / ext4\n"),
		file("etc/hostname", "builder\n"),
		symlink("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"),
		file("etc/sysctl.d/10-app.conf", "vm.swappiness = 7\r\nnet.ipv4.conf.*.log_martians = 1\r\n"),
		file("lib/sysctl.d/00-distribution.conf", "net.ipv4.ping_group_range = 999 59999\n"),
		ownedByApp(folder("run"), 0o775),
		ownedByApp(folder("run/app"), 0o750),
		ownedByApp(file("run/app/settings", "from the image\n"), 0o640),
		ownedByApp(file("run/app/large", strings.Repeat("x", 5<<20)), 0o600),
		symlink("run/link", "app/settings"),
		symlink("var/run", "/run"),
	))
	archive := strings.NewReader(tool(t, "tar", "-C", layout, "-cz", "."))
	h := newHome(t)
	rig.Contains(t, h.Pipe(archive, "image", "import", "-", "app").Stdout, "Made the image app")

	server := httptest.NewTLSServer(http.NotFoundHandler())
	server.Close()
	authority := filepath.Join(t.TempDir(), "company.der")
	rig.Must(t, os.WriteFile(authority, server.Certificate().Raw, 0o644))
	countAuthority := "grep -cF " + base64.StdEncoding.EncodeToString(server.Certificate().Raw)[:64] +
		` "${SSL_CERT_FILE-/etc/ssl/certs/ca-certificates.crt}" || true`
	h.Run("config", "set", "trust_certificates", authority)
	h.Run("create", "box", "--image", "app", "--start")

	for _, c := range containerValues {
		rig.Equal(t, c.line, strings.TrimSpace(h.Run("exec", "box", "-u", "7", "--", c.line)), c.want)
	}
	rig.Equal(t, "the company's authority", h.Sh("box", countAuthority), "1")

	h.Sh("box", "cd /etc; echo nameserver 192.0.2.9 >resolv.conf; echo mine >hostname; echo 192.0.2.5 db >hosts")
	h.Run("stop", "box")
	rig.Must(t, os.Remove(authority))
	rig.Contains(t, h.Refused("invalid_argument", "start", "box"), "trust_certificates", authority)
	h.Run("config", "unset", "trust_certificates")
	h.Run("start", "box")
	rig.Equal(t, "the edits after a restart", h.Sh("box", "cat /etc/resolv.conf /etc/hosts; hostname"),
		"nameserver 192.0.2.9\n192.0.2.5 db\nmine")
	rig.Equal(t, "the authority without the setting", h.Sh("box", countAuthority), "0")
}
