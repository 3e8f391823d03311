// Package nested runs Mirage inside an emulated x86-64 Mirage guest. That guest
// has a working KVM and vhost-vsock whatever the host has, and Debian 13's QEMU.
package nested

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/ramproof"
)

func same(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.200q, want %.200q", what, got, want)
	}
}

// wantFast checks that a VM is on the paths that only this test reaches.
func wantFast(t *testing.T, vm rig.VM, restored bool) {
	t.Helper()
	if vm.State != "running" || vm.Accelerator != "kvm" || vm.Transport != "vsock" || vm.Restored != restored {
		t.Errorf("got %+v, want it running on kvm and vsock, with restored %t", vm, restored)
	}
}

// addresses lists the vsock addresses of the inner VMs.
const addresses = `cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\0,' '\n\n' | sed -n 's/^guest-cid=//p'`

func forkOnVsock(t *testing.T, host, inner *rig.Home) {
	sleeper := inner.Sh("web", "echo in memory >/dev/shm/note; sleep 1000 >/dev/null 2>&1 & echo $!")
	inner.Run("clone", "web", "fork", "--start")
	wantFast(t, inner.Info("fork"), true)
	for _, name := range []string{"fork", "web"} {
		same(t, name, inner.Sh(name, "kill -0 "+sleeper+" && cat /dev/shm/note && hostname"), "in memory\n"+name)
	}
	if cids := strings.Fields(host.Sh(outer, addresses)); len(cids) != 2 || cids[0] == cids[1] {
		t.Errorf("the two VMs have the addresses %q", cids)
	}
}

func suspendTheFork(t *testing.T, inner *rig.Home) {
	for _, verb := range []string{"pause", "resume", "suspend", "start"} {
		inner.Run(verb, "fork")
	}
	fork := inner.Info("fork")
	wantFast(t, fork, true)
	rig.Contains(t, strings.Join(fork.Notices, " "), "The guest keeps vsock", "because this host is a VM")
	same(t, "its memory", inner.Sh("fork", "cat /dev/shm/note"), "in memory")
}

func endBothVMs(t *testing.T, host, inner *rig.Home) {
	inner.Run("stop", "fork")
	host.Sh(outer, fmt.Sprint("kill -9 ", inner.Info("web").SupervisorPID))
	rig.Eventually(t, "no QEMU is left", func() bool { return host.Sh(outer, addresses) == "" })
	same(t, "the state", inner.Info("web").State, "crashed")
}

func TestMirageInsideMirage(t *testing.T) {
	host, inner := startOuter(t)
	if version := host.Sh(outer, "qemu-system-x86_64 --version"); !strings.Contains(version, "version 10.") {
		t.Errorf("the inner QEMU is %s", version)
	}
	inner.Run(append([]string{"create", "web", "--start"}, ramproof.Flags...)...)
	wantFast(t, inner.Info("web"), false)

	t.Run("exec", func(t *testing.T) {
		h := inner.In(t)
		got := h.Try("exec", "web", "--", "echo out; echo err >&2; exit 7")
		if got != (rig.Result{Stdout: "out\n", Stderr: "err\n", Code: 7}) {
			t.Errorf("got %+v", got)
		}
		noise := make([]byte, 4<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		echoed := h.Pipe(bytes.NewReader(noise), "exec", "web", "-i", "--", "cat")
		same(t, "bytes through cat", echoed.Stdout, string(noise))
	})

	t.Run("files", func(t *testing.T) {
		h := inner.In(t)
		server := h.MCP(t.TempDir())
		rig.Call[struct{}](server, "file_write", `{"name":"web","path":"/root/note","content":"over vsock\n"}`)
		note := rig.Call[struct{ Content string }](server, "file_read", `{"name":"web","path":"/root/note"}`)
		same(t, "file_read", note.Content, "over vsock\n")
		h.Run("cp", "web:/root/note", "/tmp/note")
		same(t, "cp", host.In(t).Sh(outer, "cat /tmp/note"), "over vsock")
	})

	t.Run("a caller without the token gets no session", func(t *testing.T) {
		const dial = `socket(S, 40, 1, 0) or die $!; connect(S, pack("SSIII", 40, 0, 1024, $ARGV[0], 0)) or die $!; ` +
			`syswrite(S, "mirage vsock 1 guess\n"); print "connected", <S>`
		same(t, "the answer", host.In(t).Sh(outer, fmt.Sprintf("perl -e '%s' $(%s)", dial, addresses)), "connected")
		same(t, "the owner's session", inner.In(t).Sh("web", "echo alive"), "alive")
	})

	t.Run("doctor names a vsock listener", func(t *testing.T) {
		// The listener lasts as long as the command that perl runs.
		const listen = `socket(S, 40, 1, 0) or die $!; bind(S, pack("SSIII", 40, 0, 2222, 0xffffffff, 0)) or die $!; ` +
			`listen(S, 1) or die $!; system(@ARGV)`
		doctor := fmt.Sprintf("MIRAGE_ACCEL=kvm perl -e '%s' %s doctor", listen, rig.Bin(t, "mirage"))
		rig.Contains(t, host.In(t).Sh(outer, doctor), "vsock, because the setting", "vsock port 2222")
	})

	proveFastSaves(t, host, inner)

	// The rest of the life of "web" is one story. A boot now gets serial, since this host is a VM,
	// but saved memories keep their vsock.
	inner.Run("config", "set", "transport", "auto")
	forkOnVsock(t, host, inner)
	suspendTheFork(t, inner)
	endBothVMs(t, host, inner)

	t.Run("a run is warm until the transport changes", func(t *testing.T) {
		h := inner.In(t)
		type result struct{ Stdout, Start, Accelerator string }
		for _, step := range []struct {
			transport string
			want      result
		}{
			{"vsock", result{"org.mirage.control\n", "warm", "kvm"}},
			{"auto", result{"org.mirage.control\norg.mirage.data\n", "cold", "kvm"}},
		} {
			h.Run("config", "set", "transport", step.transport)
			if got := rig.JSON[result](h, "run", "--", "cat /sys/class/virtio-ports/*/name"); got != step.want {
				t.Errorf("with %s: got %+v, want %+v", step.transport, got, step.want)
			}
		}
	})
}
