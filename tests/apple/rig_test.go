//go:build linux

package apple

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

func standIn(name string) string { return filepath.Join(rig.Checkout(), "tests/apple/standin", name) }

// macBin returns a folder like a Mac's bin/: the real programs, with a supervisor
// that has the Apple driver on the stand-in.
func macBin(t *testing.T) string {
	dir := t.TempDir()
	succeed(t, "cp", "-p", rig.Bin(t, "mirage"), rig.Bin(t, "mirage-guest"), dir)
	if arm := filepath.Join(rig.Checkout(), "bin/mirage-guest-linux-arm64"); runtime.GOARCH != "arm64" {
		succeed(t, "cp", "-p", arm, dir)
	}
	succeed(t, standIn("go.sh"), "build", "-ldflags=-s -w", "-o", dir, "./cmd/mirage-supervisor")
	succeed(t, "make", "agent-darwin-arm64", "BIN="+dir)
	return dir
}

// mac is a home on a pretended Mac.
type mac struct {
	*rig.Home
	framework.Mac
}

func newMac(t *testing.T, bin string) mac {
	m := mac{rig.New(t), framework.Mac(t.TempDir())}
	m.Env = append(m.Env, framework.Env+"="+string(m.Mac), "HOME="+t.TempDir(),
		"PATH="+standIn("hosttools")+":"+os.Getenv("PATH"), "MAC_BIN="+bin)
	m.Prefix = []string{"sh", "-c", `exec "$MAC_BIN/mirage" "$@"`}
	return m
}

func (m mac) lockScreen(locked bool) {
	m.Change(func(s *framework.Settings) { s.ScreenLocked = locked })
}

// outcome is what a run says of itself.
type outcome struct {
	Stdout, Start, Accelerator string
	Notices                    []string
}

func (m mac) run(args ...string) outcome {
	return rig.JSON[outcome](m.Home, append([]string{"run"}, args...)...)
}

func (o outcome) String() string {
	return o.Start + " " + o.Accelerator + " " + o.Stdout + strings.Join(o.Notices, " ")
}

func expect(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func TestOnAPretendedMac(t *testing.T) {
	bin := macBin(t)
	t.Run("Linux guests", func(t *testing.T) { linuxGuests(t, newMac(t, bin)) })
	t.Run("volumes", func(t *testing.T) { volumes(t, newMac(t, bin)) })
	t.Run("a build", func(t *testing.T) { buildWithoutOverlays(t, newMac(t, bin)) })
	t.Run("arm64 over a real vsock", func(t *testing.T) { arm64Guest(t, newMac(t, bin)) })
	t.Run("an Intel Mac", func(t *testing.T) { intelMac(t, newMac(t, bin)) })
	t.Run("installing", func(t *testing.T) { installing(t, newMac(t, bin)) })
	t.Run("an image newer than the host", func(t *testing.T) { newerImage(t, newMac(t, bin)) })
	t.Run("no room to install", func(t *testing.T) { noRoom(t, newMac(t, bin)) })
	t.Run("a disk that stays held", func(t *testing.T) { heldDisk(t, newMac(t, bin)) })
	t.Run("a system that may not boot", func(t *testing.T) { doubtfulSystem(t, newMac(t, bin)) })
	t.Run("the limit of two", func(t *testing.T) { limitOfTwo(t, newMac(t, bin)) })
	t.Run("copies of macOS", func(t *testing.T) { copiesOfMacOS(t, newMac(t, bin)) })
	t.Run("provisioning", func(t *testing.T) { provisioning(t, newMac(t, bin)) })
	t.Run("the macOS path", func(t *testing.T) { macOSPath(t, newMac(t, bin)) })
}
