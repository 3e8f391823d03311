//go:build mac && arm64

package mac

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestLinuxOnAppleSilicon(t *testing.T) {
	runAll(t, newHome(t),
		step{"warm run", func(t *testing.T, h *rig.Home) {
			expect(t, rig.JSON[struct{ Start string }](h, "run", "--", "true").Start, "warm")
		}},
		step{"fork", func(t *testing.T, h *rig.Home) {
			h.Run("create", "source", "--start")
			h.Sh("source", "echo remembered >/dev/shm/word")
			h.Run("clone", "source", "fork", "--start")
			expect(t, h.Sh("fork", "cat /dev/shm/word; hostname"), "remembered\nfork")
		}},
		step{"Rosetta", func(t *testing.T, h *rig.Home) {
			expect(t, h.Run("run", "--rosetta", "--cold", "--", "cat /proc/sys/fs/binfmt_misc/rosetta"), "enabled")
		}},
	)
}

// runLong runs a command whose download outlasts the rig's limit, and shows its progress.
func runLong(t *testing.T, h *rig.Home, args ...string) {
	cmd := exec.CommandContext(t.Context(), rig.Bin(t, "mirage"), args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = h.Environ(), os.Stdout, os.Stderr
	rig.Must(t, cmd.Run())
}

// TestTart takes an image that Tart made, which no test on Linux does.
func TestTart(t *testing.T) {
	h := newHome(t)
	source := cmp.Or(os.Getenv("TART"), "ghcr.io/cirruslabs/macos-sequoia-base:latest")
	image, get := source, []string{"image", "pull", source}
	if filepath.IsAbs(source) {
		image, get = "tart", []string{"image", "import", source, "tart"}
	}
	if !runAll(t, h, step{"get the image", func(t *testing.T, h *rig.Home) { runLong(t, h, get...) }}) {
		return
	}
	runAll(t, h,
		step{"first run", func(t *testing.T, h *rig.Home) {
			expect(t, h.Run("run", image, "--", "sw_vers"), "macOS")
		}},
		step{"warm run", func(t *testing.T, h *rig.Home) {
			expect(t, rig.JSON[struct{ Start string }](h, "run", image, "--", "true").Start, "warm")
		}},
		step{"desktop", func(t *testing.T, h *rig.Home) {
			h.Run("create", "dev", "--image", image, "--start")
			expect(t, h.Run("exec", "dev", "-u", "console", "--", "launchctl managername"), "Aqua")
			screenshot(t, h, "dev")
		}},
	)
}

func TestMacOS(t *testing.T) {
	h := newHome(t)
	installed := runAll(t, h, step{"install", func(t *testing.T, h *rig.Home) {
		runLong(t, h, "create", "base", "--memory", "4G", "--ipsw", cmp.Or(os.Getenv("IPSW"), "latest"))
	}})
	if !installed || !runAll(t, h, step{"prep", func(_ *testing.T, h *rig.Home) { h.Run("prep", "base") }}) {
		return
	}
	runAll(t, h,
		step{"prep again", func(_ *testing.T, h *rig.Home) { h.Run("prep", "base", "--ssh") }},
		step{"run", func(t *testing.T, h *rig.Home) {
			expect(t, h.Run("run", "base", "--", "uname; id -un"), "Darwin\nroot")
		}},
		step{"mount", func(t *testing.T, h *rig.Home) {
			expect(t, h.Run("run", "base", "--mount", sharedFolder(t)+":/Volumes/src", "--", "cat /Volumes/src/word"),
				"shared")
		}},
		step{"autologin", func(t *testing.T, h *rig.Home) {
			h.Run("start", "base")
			h.Run("autologin", "base")
			expect(t, h.Run("exec", "base", "-u", "console", "--", "id -un; launchctl managername"), "admin\nAqua")
		}},
		step{"Remote Login", func(t *testing.T, h *rig.Home) {
			expect(t, h.Sh("base", "sleep 2 | nc localhost 22"), "SSH-2.0")
		}},
		step{"screenshot by the agent", func(t *testing.T, h *rig.Home) { screenshot(t, h, "base") }},
		step{"input by the agent", func(t *testing.T, h *rig.Home) { typeInTerminal(t, h, "agent") }},
		step{"suspend", func(t *testing.T, h *rig.Home) {
			const booted = "sysctl -n kern.bootsessionuuid"
			before := h.Sh("base", booted)
			h.Run("suspend", "base")
			expect(t, h.Sh("base", booted), before)
		}},
		step{"clone and the limit of two", func(t *testing.T, h *rig.Home) {
			h.Run("clone", "base", "second", "--start")
			defer h.Run("stop", "second")
			expect(t, h.Sh("second", "hostname"), "second")
			expect(t, h.Refused("limit_exceeded", "run", "base", "--", "true"), "base and second")
		}},
		step{"screenshot by VNC", func(t *testing.T, h *rig.Home) {
			h.Run("set", "base", "--vnc")
			h.Run("restart", "base")
			h.Run("autologin", "base") // waits for the desktop
			screenshot(t, h, "base")
		}},
		step{"input by VNC", func(t *testing.T, h *rig.Home) { typeInTerminal(t, h, "VNC") }},
	)
}

// typeInTerminal also tries Command, which Apple's VNC server takes as Alt_L.
func typeInTerminal(t *testing.T, h *rig.Home, word string) {
	h.Run("exec", "base", "-u", "console", "--", "open -a Terminal; sleep 10")
	h.Run("input", "base", "type", "echo '"+word+" $Typed!' >/tmp/typed\n")
	expect(t, h.Sh("base", "sleep 2; cat /tmp/typed"), word+" $Typed!")
	h.Run("input", "base", "keys", "cmd+q")
	expect(t, h.Sh("base", "sleep 3; pgrep -x Terminal || echo quit"), "quit")
}
