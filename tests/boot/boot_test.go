// Package boot_test boots systems that bring their own boot loader.
package boot_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestISO(t *testing.T) {
	const greeting = "hello from the ISO"
	home, iso := rig.New(t), derive(t, `cp "$1" "$out"`, greetingISO(t))
	console := func() string { return home.Run("logs", "lab", "--source", "console") }

	home.Run("create", "lab", "--iso", iso, "--cpus", "1", "--memory", "256M")
	if err := os.Truncate(iso, 0); err != nil {
		t.Fatal(err)
	}
	if started := home.Try("start", "lab"); started.Code != 0 || !strings.Contains(started.Stderr, "No agent") {
		t.Fatalf("start gave %+v", started)
	}
	rig.Eventually(t, "the ISO has booted", func() bool { return strings.Contains(console(), greeting) })
	home.Refused("agent_unreachable", "exec", "lab", "--", "true")
	home.Refused("wrong_state", "prep", "lab")

	home.Run("set", "lab", "--eject")
	home.Run("suspend", "lab")
	home.Run("resume", "lab")
	if info := home.Info("lab"); !info.Restored {
		t.Errorf("the memory did not fit the empty drive: %+v", info)
	}
	home.Run("restart", "lab", "--force")
	rig.Eventually(t, "the firmware has found the drive empty", func() bool {
		_, after, _ := strings.Cut(console(), greeting)
		return strings.Contains(after, "failed to load") && strings.Contains(after, "DVD-ROM")
	})
	home.Run("stop", "lab", "--force")
	left, _ := filepath.Glob(home.Info("lab").Dir + "/*.iso")
	if left != nil || strings.Count(console(), greeting) != 1 {
		t.Errorf("the ISO is still there: %v\n%s", left, console())
	}

	t.Run("prep of an empty disk changes nothing", func(t *testing.T) {
		home := home.In(t)
		const contents = `cd "$1"; cksum vm.json *.qcow2; ls *.raw`
		before := sh(t, contents, home.Info("lab").Dir)
		if said := home.Refused("unsupported", "prep", "lab"); !strings.Contains(said, "no installed Linux") {
			t.Errorf("it said %s", said)
		}
		if after := sh(t, contents, home.Info("lab").Dir); after != before {
			t.Errorf("before:\n%safter:\n%s", before, after)
		}
		home.AwaitQuiet()
	})
}

func TestCloudInit(t *testing.T) {
	home := rig.New(t)
	disk := derive(t, `qemu-img convert -f raw -O qcow2 "$1" "$out"`, rig.DebianDisk(t))
	userData := write(t, "\uFEFF#cloud-config\r\nssh_genkeytypes: [ed25519]\r\n"+
		"write_files:\r\n- path: /greet\r\n  permissions: '0755'\r\n"+
		"  content: |\r\n    #!/bin/sh\r\n    echo hello\r\n")
	home.Run("create", "My_Web", "--disk", disk, "--cloud-init", userData,
		"--cpus", "1", "--memory", "512M", "--disk-size", "2G", "--start")

	got := home.Sh("My_Web", "/greet; hostname; cat /proc/1/comm; systemctl is-enabled mirage-guest")
	if got != "hello\nmy-web\nsystemd\nenabled" {
		t.Errorf("got %q", got)
	}
	if size, _ := strconv.Atoi(home.Sh("My_Web", "echo $(df -m --output=size / | tail -1)")); size < 1900 {
		t.Errorf("the root has %d MiB of a disk of 2 GiB", size)
	}
	// cloud-init writes this address into the network's settings. An import or an image does not run
	// it again, so the address must be the same in every VM.
	rig.Equal(t, "MAC address", home.Sh("My_Web", "cat /sys/class/net/e*/address"), "02:6d:69:72:61:67")

	t.Run("its export boots without the free space", func(t *testing.T) {
		home, file := home.In(t), filepath.Join(t.TempDir(), "web.mirage")
		rig.Contains(t, home.Try("export", "My_Web", file).Stderr, "cloud-init data")
		home.Run("stop", "--force", "My_Web")
		home.Run("import", file, "copy")
		home.Run("start", "copy")
		rig.Equal(t, "the copy", home.Sh("copy", "/greet; hostname"), "hello\ncopy")
	})
}

// TestPrep does not boot the disk, since TestTartLinux boots one that was prepared in the same way.
func TestPrep(t *testing.T) {
	home, disk := rig.New(t), rig.DebianDisk(t)
	server := home.MCP(filepath.Dir(disk))
	call(server, "vm_create", `{"name": "own", "disk": %q, "no_agent": true, "cpus": 1, "memory_mb": 512}`,
		filepath.Base(disk))
	said := call(server, "vm_prep", `{"name": "own"}`)
	if !strings.Contains(said, "Debian GNU/Linux") || !strings.Contains(said, "systemd") {
		t.Errorf("vm_prep said %s", said)
	}
	if vms := home.VMs(); len(vms) != 1 || vms[0].State != "stopped" {
		t.Errorf("after prep there are %+v", vms)
	}
	const agentOnTheDisk = `cd "$1"; qemu-img dd -f qcow2 if="$(ls *.qcow2)" of="$2" bs=1M skip=9 count=1033;
		debugfs -R "stat /usr/bin/mirage-guest" "$2"`
	rig.Contains(t, sh(t, agentOnTheDisk, home.Info("own").Dir, filepath.Join(t.TempDir(), "root")), "Mode:  0755")
}

// call returns the text of a tool's result, waiting for its job if it became one.
func call(server *rig.Server, tool, arguments string, values ...any) string {
	type result struct {
		Job     string
		Running bool
	}
	reply := server.Try(tool, arguments, values...)
	for {
		var status result
		if json.Unmarshal(reply.StructuredContent, &status) != nil || !status.Running {
			return reply.Text()
		}
		reply = server.Try("job_get", `{"job": %q, "wait_s": 30}`, status.Job)
	}
}
