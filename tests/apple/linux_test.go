//go:build linux

package apple

import (
	"image/png"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

func linuxGuests(t *testing.T, m mac) {
	expect(t, m.run("--", "echo one").String(), "warm vz one")
	m.lockScreen(true)
	expect(t, m.run("--", "echo two").String(), "cold vz two", "screen is locked")
	m.lockScreen(false)
	boots := len(m.Notes("start"))
	if expect(t, m.run("--", "echo three").String(), "warm vz three"); len(m.Notes("start")) != boots {
		t.Error("the locked screen cost the template")
	}

	m.Run("create", "web", "--display", "800x600", "--vnc")
	m.Run("start", "web", "--gui")
	rig.Eventually(t, "the window opens", func() bool {
		return slices.Equal(m.Notes("window"), []string{"web 800x600"})
	})
	picture := filepath.Join(t.TempDir(), "screen.png")
	m.Run("screenshot", "web", "-o", picture)
	expectPicture(t, picture, 800)

	m.Sh("web", "echo remembered >/dev/shm/word; echo written >/word")
	forkOverAnUnsteadyVsock(t, m)
	expect(t, m.Sh("fork", "cat /dev/shm/word /word; hostname"), "remembered\nwritten\nfork")

	exportWithoutOverlays(t, m)

	m.lockScreen(true)
	expect(t, m.Refused("unavailable", "suspend", "fork"), "The VM is unharmed")
	m.lockScreen(false)
	m.Run("suspend", "fork")
	m.lockScreen(true)
	expect(t, m.Refused("unavailable", "start", "fork"), "Unlock the screen")
	m.lockScreen(false)
	expect(t, m.Sh("fork", "cat /dev/shm/word /word"), "remembered\nwritten")

	m.Run("suspend", "fork")
	m.Change(func(s *framework.Settings) { s.Release = "26.4" })
	expect(t, m.Try("start", "fork").Stderr, "Booted from the disk")
	expect(t, m.Sh("fork", "cat /word"), "written")

	m.CloseWindows()
	rig.Eventually(t, "closing the window stops the VM", func() bool { return m.Info("web").State == "stopped" })
}

// volumes are raw disks on a Mac, which a snapshot clones.
func volumes(t *testing.T, m mac) {
	m.Run("create", "db", "-v", "data:/data", "--start")
	m.Sh("db", "echo saved >/data/word; echo remembered >/dev/shm/word")
	m.Run("snapshot", "db")
	m.Sh("db", "echo lost >/data/word")
	m.Run("stop", "db")
	m.Run("revert", "db")
	// A restore that fails for now must leave the volume as the memory knows it.
	m.lockScreen(true)
	m.Refused("unavailable", "start", "db")
	m.lockScreen(false)
	expect(t, m.Sh("db", "echo 3 >/proc/sys/vm/drop_caches; cat /data/word /dev/shm/word"), "saved\nremembered")
}

// buildWithoutOverlays has each step kept as a clone of a raw disk, which the next step must not change.
func buildWithoutOverlays(t *testing.T, m mac) {
	build := func(last string) rig.Result {
		const first = "FROM default\nRUN --mount=type=cache,target=/c echo first >/word\n"
		return m.Pipe(strings.NewReader(first+last), "build", "-", "-t", "app", "--cpus", "1", "--memory", "512M")
	}
	expect(t, build("RUN echo second >>/word; cat /word").Stderr, "| first\n  | second\n")
	expect(t, build("RUN --mount=from=app,target=/app wc -l /word /app/word").Stderr,
		"(cached)\n[3/3]", "1 /word", "2 /app/word")
}

// exportWithoutOverlays has a helper clean a clone of the raw disk of the running VM web.
func exportWithoutOverlays(t *testing.T, m mac) {
	m.Sh("web", "echo the $(echo deleted) key >/key; sync; rm /key; sync")
	file := filepath.Join(t.TempDir(), "web.mirage")
	m.Run("export", "web", file)
	m.Run("import", file, "imported")
	for name, want := range map[string]bool{"web": true, "imported": false} {
		if found := diskHolds(t, m, name, "the deleted key"); found != want {
			t.Errorf("the disk of %s holds the key: %t", name, found)
		}
	}
	expect(t, m.Run("run", "imported", "--cold", "--", "cat /word"), "written")
}

// diskHolds searches all of a VM's raw disks but their holes.
func diskHolds(t *testing.T, m mac, name, text string) bool {
	const search = `tar -cSf - "$1"/*.raw 2>/dev/null | grep -acF "$2" || true`
	return strings.TrimSpace(succeed(t, "sh", "-c", search, "sh", m.Info(name).Dir, text)) != "0"
}

func expectPicture(t *testing.T, path string, width int) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	if size, err := png.DecodeConfig(file); err != nil || size.Width != width {
		t.Errorf("the screenshot is %+v, %v", size, err)
	}
}

// arm64Guest boots the files that a Mac would, on the devices that it has: the
// console is hvc0, and the only way to the agent is a vsock at CID 3.
func arm64Guest(t *testing.T, m mac) {
	m.Change(func(s *framework.Settings) { s.Arch, s.VsockDevice = "arm64", true })
	m.UseMacMirror()
	m.Run("create", "arm", "--arch", "arm64", "--start")
	expect(t, m.Sh("arm", "uname -r"), "+deb13")
	expect(t, m.Sh("arm", "uname -m; readlink /proc/1/fd/2; "+
		"grep -o ^vmw_vsock_virtio_transport /proc/modules; echo greetings >/dev/console"),
		"aarch64\n/dev/console\nvmw_vsock")
	if size := len(m.Run("exec", "arm", "--", "head", "-c", "2000000", "/dev/zero")); size != 2000000 {
		t.Errorf("%d bytes arrived", size)
	}
	m.Run("stop", "arm")
	expect(t, m.Run("logs", "arm", "--source", "console"), "greetings")
}

func TestArm64UnderQEMU(t *testing.T) {
	h := rig.New(t)
	h.UseMacMirror() // which spares fetching a second arm64 kernel
	expect(t, h.Run("run", "--arch", "arm64", "--cold", "--", "uname", "-m"), "aarch64")
}

func TestLinuxHostsRefuseWhatNeedsAMac(t *testing.T) {
	h := rig.New(t)
	h.Refused("unsupported", "create", "mac", "--ipsw", "latest")
	h.Refused("invalid_argument", "create", "linux", "--headless")
	h.Refused("unsupported", "run", "--rosetta", "--", "true")
	h.Run("create", "linux")
	h.Refused("unsupported", "autologin", "linux")
	h.Refused("unsupported", "prep", "linux", "--ssh")
}
