package boot_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const tinyDisk = `truncate -s 100M "$out"; printf 'label: gpt\n,,U\n' | sfdisk -q --no-tell-kernel "$out"`

func TestRefusalsLeaveNothing(t *testing.T) {
	home, disk := rig.New(t), derive(t, tinyDisk)
	overlay := derive(t, `qemu-img create -f qcow2 -F raw -b "$1" "$out"`, disk)
	badYAML := write(t, "#cloud-config\na: 1\n b: 2\n")
	for _, test := range []struct {
		code, says string
		args       []string
	}{
		{"invalid_argument", "backing file", []string{"--disk", overlay}},
		{"invalid_argument", "--disk", []string{"--iso", disk}},
		{"invalid_argument", "--iso", []string{"--disk", greetingISO(t)}},
		{"invalid_argument", "only one of", []string{"--disk", disk, "--image", "default"}},
		{"invalid_argument", "line 3", []string{"--disk", disk, "--cloud-init", badYAML}},
		{"invalid_argument", "does not run cloud-init", []string{"--cloud-init", write(t, "a: 1")}},
		{"limit_exceeded", "--disk-size", []string{"--disk", disk, "--disk-size", "64M"}},
		{"denied", "Mirage's own", []string{"--disk", disk, "--mount", home.Dir + ":/state"}},
		{"unsupported", "agent", []string{"--disk", disk, "--no-agent", "--mount", t.TempDir() + ":/work"}},
		{"not_found", "missing.img", []string{"--disk", "missing.img"}},
		{"invalid_argument", "headless", []string{"--system", "debian-13", "--headless"}},
		{"not_found", "debian-13", []string{"--system", "debian"}},
	} {
		said := home.Refused(test.code, append([]string{"create", "new"}, test.args...)...)
		if !strings.Contains(said, test.says) {
			t.Errorf("%q: it said %s", test.args, said)
		}
	}
	if left := sh(t, `cd "$1"; find vms tmp -mindepth 1`, home.Dir); left != "" {
		t.Errorf("left behind:\n%s", left)
	}

	server := home.MCP(t.TempDir())
	for _, arguments := range []string{`"disk": %q`, `"iso": %q`, `"disk": "here", "cloud_init": %q`} {
		result := server.Try("vm_create", `{"name": "new", `+arguments+`}`, disk)
		if !result.IsError || !strings.Contains(result.Text(), "denied") {
			t.Errorf("%s, with a file outside the client's folder: %s", arguments, result.Text())
		}
	}
}

func TestNotices(t *testing.T) {
	home, disk := rig.New(t), derive(t, `truncate -s 8M "$out"; echo ,,L | sfdisk -q --no-tell-kernel "$out"`)
	for name, stdin := range map[string]string{"dash": "-", "device": "/dev/stdin", "descriptor": "/dev/fd/0"} {
		result := home.Pipe(strings.NewReader("pakages: [git]\n"),
			"create", name, "--disk", disk, "--cloud-init", stdin)
		if result.Code != 0 || !strings.Contains(result.Stderr, "no EFI system partition") ||
			!strings.Contains(result.Stderr, "Did you mean packages?") {
			t.Errorf("%s: got %+v", stdin, result)
		}
	}
	autoinstall := write(t, "#cloud-config\nautoinstall:\n  version: 1\n")
	unattended := home.Try("create", "unattended", "--iso", greetingISO(t), "--cloud-init", autoinstall)
	rig.Contains(t, unattended.Stderr, "waits for a confirmation", "`mirage input unattended type --enter yes`")
}

func TestADiskWithoutCloudInitSaysTheWayOut(t *testing.T) {
	home := rig.New(t)
	create := func(name string, flags ...string) []string {
		args := []string{"create", name, "--disk", derive(t, tinyDisk), "--cpus", "1", "--memory", "256M"}
		return append(args, flags...)
	}
	rig.Contains(t, home.Try(create("later")...).Stderr, "waits up to 15 minutes for cloud-init", "`mirage prep later`")
	if said := home.Try(create("plain", "--no-agent")...).Stderr; strings.Contains(said, "cloud-init") {
		t.Errorf("with --no-agent it said %s", said)
	}

	front := home.Command(create("now", "--start")...)
	rig.Contains(t, untilItSays(t, front, "Waiting for the agent.*"), "Stop it by force, then prep it")
	rig.Eventually(t, "it boots", func() bool { return home.Info("now").SupervisorPID != 0 })
	end(t, front, syscall.SIGINT)
	home.Run("stop", "now", "--force")
	rig.Equal(t, "its state", home.Info("now").State, "stopped")
}

type catalog struct {
	Systems []struct {
		ID         string
		Downloaded bool
	}
}

func TestCatalog(t *testing.T) {
	home, site := rig.New(t), t.TempDir()
	home.Env = append(home.Env, "MIRAGE_CACHE="+t.TempDir())
	sh(t, `cd "$1"; cp "$2" os-1.iso; qemu-img convert -f raw -O qcow2 "$3" os-1.qcow2;
		xz -0 os-1.qcow2; cp os-1.iso bad.iso
		sha512sum --tag * > SUMS; echo >> bad.iso`, site, greetingISO(t), derive(t, tinyDisk))
	var downloads atomic.Int32
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/os-") {
			downloads.Add(1)
		}
		http.ServeFile(w, r, filepath.Join(site, r.URL.Path))
	}))
	defer publisher.Close()
	var entries []byte
	for _, entry := range [][3]string{
		{"cloud", "disk", "os-*.xz"},
		{"installer", "iso", "os-*.iso"},
		{"bad", "iso", "bad.iso"},
	} {
		entries = fmt.Appendf(entries,
			"[[system]]\nid = %q\nos = 'linux'\nkind = %q\n%s = {sums = '%s/SUMS', file = %q}\n",
			entry[0], entry[1], runtime.GOARCH, publisher.URL, entry[2])
	}
	if err := os.WriteFile(home.Path("systems.toml"), entries, 0o600); err != nil {
		t.Fatal(err)
	}

	home.Run("create", "a", "--system", "cloud")
	call(home.MCP(t.TempDir()), "vm_create", `{"name": "b", "system": "Cloud", "user_data": "runcmd: []"}`)
	home.Run("create", "c", "--system", "installer")
	home.Refused("corrupt", "create", "d", "--system", "bad")
	home.Refused("already_exists", "create", "a", "--system", "bad")
	publisher.Close()
	offline := home.Try("create", "e", "--system", "cloud")
	if offline.Code != 0 || !strings.Contains(offline.Stderr, "earlier download") {
		t.Errorf("without the publisher: %+v", offline)
	}
	var downloaded []string
	for _, system := range rig.JSON[catalog](home, "image", "catalog").Systems {
		if system.Downloaded {
			downloaded = append(downloaded, system.ID)
		}
	}
	if got := strings.Join(downloaded, " "); got != "cloud installer" {
		t.Errorf("the catalog marks %q as downloaded", got)
	}
	if vms := home.VMs(); len(vms) != 4 || downloads.Load() != 2 {
		t.Errorf("%d downloads made %+v", downloads.Load(), vms)
	}
}

func TestMirrorMustBeSigned(t *testing.T) {
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "Codename: trixie")
	}))
	defer mirror.Close()
	home := rig.New(t)
	home.Env = append(home.Env, "MIRAGE_CACHE="+t.TempDir())
	home.Configure(fmt.Sprintf("mirror = %q\n", mirror.URL))
	if said := home.Refused("corrupt", "run", "--", "true"); !strings.Contains(said, "not a signed file") {
		t.Errorf("it said %s", said)
	}
}

func TestGuestsOwnModprobe(t *testing.T) {
	got := rig.New(t).Run("run", "--", "modprobe nf_nat && modprobe rtnl-link-veth && "+
		"lsmod | grep -c -e ^nf_conntrack -e ^veth; su user -c 'id -u'")
	if got != "2\n1000\n" {
		t.Errorf("got %q", got)
	}
}
