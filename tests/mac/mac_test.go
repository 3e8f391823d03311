//go:build mac

package mac

import (
	"bytes"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// newHome returns a home whose VMs are removed by name, as a Mac has no /proc to
// find them in.
func newHome(t *testing.T) *rig.Home {
	h := rig.New(t)
	h.Program = os.Getenv("MIRAGE_TEST_PROGRAM") // tests/apple names one that runs on its stand-in
	t.Cleanup(func() {
		for _, v := range h.VMs() {
			h.Try("rm", "--force", "--purge", v.Name)
		}
	})
	return h
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func screenshot(t *testing.T, h *rig.Home, name string) {
	path := filepath.Join(rig.CacheDir(), strings.ReplaceAll(t.Name(), "/", "-")+".png")
	h.Run("screenshot", name, "-o", path)
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if size, err := png.DecodeConfig(file); err != nil || size.Width < 640 {
		t.Errorf("%s is %+v, %v", path, size, err)
	}
	t.Log("look at", path)
}

func sharedFolder(t *testing.T) string {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "word"), []byte("shared"), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

type step struct {
	name string
	run  func(*testing.T, *rig.Home)
}

func runAll(t *testing.T, h *rig.Home, steps ...step) bool {
	for _, s := range steps {
		t.Run(s.name, func(t *testing.T) { s.run(t, h.In(t)) })
	}
	return !t.Failed()
}

// TestDoctor starts no VM, but has the supervisor call into the framework and into macOS.
func TestDoctor(t *testing.T) {
	h := newHome(t)
	path := filepath.Join(t.TempDir(), "report.txt")
	// It exits with 1 on a Mac that cannot start a VM, which is a finding and no fault.
	result := h.Try("--json", "doctor", "--report", path)
	type check struct{ Check, Status, Detail string }
	linux := rig.Decode[struct{ Checks []check }](t, []byte(result.Stdout)).Checks[0]
	if linux.Detail != "vz with vz" && !strings.Contains(linux.Detail, "virtualiz") {
		t.Errorf("the first check is %+v", linux)
	}
	report, err := os.ReadFile(path)
	rig.Must(t, err)
	expect(t, string(report), linux.Detail)
	t.Logf("the report:\n%s", report)
}

// TestLinux has what both kinds of Mac can do.
func TestLinux(t *testing.T) {
	runAll(t, newHome(t),
		step{"cold run", func(t *testing.T, h *rig.Home) {
			machine := map[string]string{"arm64": "aarch64", "amd64": "x86_64"}[runtime.GOARCH]
			expect(t, h.Run("run", "--cold", "--", "uname -m"), machine)
		}},
		step{"mount", func(t *testing.T, h *rig.Home) {
			dir := sharedFolder(t)
			h.Run("run", "--mount", dir+":/src", "--", "cp /src/word /src/copy")
			copied, err := os.ReadFile(filepath.Join(dir, "copy"))
			rig.Must(t, err)
			expect(t, string(copied), "shared")
		}},
		step{"start", func(t *testing.T, h *rig.Home) {
			h.Run("create", "box", "--cpus", "2", "--start")
			info := h.Info("box")
			expect(t, info.Accelerator+" "+info.Transport+" "+h.Sh("box", "nproc"), "vz vsock 2")
		}},
		step{"streams", streamsArriveWhole},
		step{"copy", func(t *testing.T, h *rig.Home) {
			h.Run("cp", filepath.Join(sharedFolder(t), "word"), "box:/word")
			expect(t, h.Sh("box", "cat /word"), "shared")
		}},
		step{"pause", func(t *testing.T, h *rig.Home) {
			h.Run("pause", "box")
			expect(t, h.Info("box").State, "paused")
			h.Run("resume", "box")
			expect(t, h.Sh("box", "echo awake"), "awake")
		}},
		step{"stop and clone", func(t *testing.T, h *rig.Home) {
			h.Sh("box", "echo kept >/kept; echo last words >/dev/console")
			h.Run("stop", "box")
			expect(t, h.Run("logs", "box", "--source", "console"), "last words")
			h.Run("clone", "box", "copy", "--start")
			expect(t, h.Sh("copy", "cat /kept; hostname"), "kept\ncopy")
			h.Run("stop", "copy")
		}},
		step{"screenshot by VNC", func(t *testing.T, h *rig.Home) {
			h.Run("create", "screen", "--display", "800x600", "--vnc", "--start")
			screenshot(t, h, "screen")
		}},
	)
}

// streamsArriveWhole sends more than vsock's window holds, both ways at once.
func streamsArriveWhole(t *testing.T, h *rig.Home) {
	noise := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	result := h.Pipe(bytes.NewReader(noise), "exec", "box", "-i", "--", "cat")
	if result.Stdout != string(noise) {
		t.Errorf("%d of %d bytes came back, or other ones: %s", len(result.Stdout), len(noise), result.Stderr)
	}
}
