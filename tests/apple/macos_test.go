//go:build linux

package apple

import (
	"bufio"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

var small = []string{"--cpus", "2", "--memory", "256M", "--disk-size", "64M"}

func writeImage(t *testing.T, image framework.Image) string {
	text, err := json.Marshal(image)
	must(t, err)
	path := filepath.Join(t.TempDir(), "macos.ipsw")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

func create(name, ipsw string, flags ...string) []string {
	return append(append([]string{"create", name, "--ipsw", ipsw}, small...), flags...)
}

type jobState struct {
	Job, State string
	Progress   struct{ Step string }
}

func installing(t *testing.T, m mac) {
	m.Env = append(m.Env, "MIRAGE_CACHE="+t.TempDir())
	m.Refused("unavailable", create("new", "latest")...)
	images := filepath.Dir(writeImage(t, framework.Image{Release: "26.1"}))
	apple := httptest.NewServer(http.FileServer(http.Dir(images)))
	defer apple.Close()
	m.Change(func(s *framework.Settings) { s.LatestImage = apple.URL + "/macos.ipsw" })
	expect(t, m.Run(append([]string{"--json"}, create("new", "latest")...)...), "macOS 26.1", "stopped")
	m.Refused("already_exists", create("new", "latest")...)
	expect(t, m.Refused("invalid_argument", create("folder", t.TempDir())...), "not a regular file")
	entry := fmt.Sprintf("[[system]]\nid = 'mac'\nos = 'macos'\nkind = 'ipsw'\n%s.url = 'latest'\n", runtime.GOARCH)
	must(t, os.WriteFile(m.Path("systems.toml"), []byte(entry), 0o600))
	m.Set("locked") // ends the prep as soon as it has begun
	createListed := append([]string{"create", "listed", "--system", "mac", "--headless"}, small...)
	expect(t, m.Refused("unsupported", createListed...), "This is job-", "listed was created", "FileVault")
	m.Run("rm", "--purge", "listed")
	expect(t, m.Refused("unsupported", create("future", writeImage(t, framework.Image{Release: "28.0"}))...), "too old")
	foreign := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	expect(t, m.Refused("unsupported", create("foreign", "latest", "--arch", foreign)...), "runs only")
	expect(t, m.Refused("invalid_argument", create("tiny", "latest", "--cpus", "1")...), "--cpus 2")

	endless := writeImage(t, framework.Image{Release: "26.1", Endless: true})
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: "running", syscall.SIGINT: "cancelled"} {
		front := m.Command(create("endless", endless)...)
		stderr, err := front.StderrPipe()
		must(t, err)
		must(t, front.Start())
		var id string
		for lines := bufio.NewScanner(stderr); id == "" && lines.Scan(); {
			id = regexp.MustCompile(`job-\w+`).FindString(lines.Text())
		}
		must(t, front.Process.Signal(signal))
		_ = front.Wait()
		job := rig.JSON[jobState](m.Home, "job", "get", id, "--wait", "1")
		if job.State != want || want == "running" && job.Progress.Step != "Installing macOS 26.1" {
			t.Errorf("after %s, the job is %+v", signal, job)
		}
		m.Try("job", "cancel", id)
		m.AwaitQuiet()
	}
	if left, _ := os.ReadDir(m.Path("tmp")); len(left) > 0 || len(m.VMs()) != 1 {
		t.Errorf("cancelled installations left %v and %v", left, m.VMs())
	}
}

// limitOfTwo uses guests in which nothing runs.
func limitOfTwo(t *testing.T, m mac) {
	m.Run(create("first", writeImage(t, framework.Image{Release: "26.1"}), "--start")...)
	expect(t, m.Refused("unsupported", "screenshot", "first", "-o", filepath.Join(t.TempDir(), "a.png")),
		"`mirage set first --vnc")
	expect(t, m.Try("clone", "first", "second", "--start").Stderr, "boots from its disk")
	m.Run("clone", "first", "third")
	expect(t, m.Refused("limit_exceeded", "start", "third"), "first and second hold the slots", "--wait-for-slot")

	waiter := m.Command("start", "third", "--wait-for-slot")
	stderr, err := waiter.StderrPipe()
	must(t, err)
	must(t, waiter.Start())
	said, _ := bufio.NewReader(stderr).ReadString('\n')
	expect(t, said, "Waiting")
	m.Run("suspend", "first")
	must(t, waiter.Wait())

	// The suspended VM keeps its memory, both when the Mac is full and when its fork runs.
	m.Refused("limit_exceeded", "start", "first")
	m.Run("stop", "--force", "second", "third")
	m.Run("clone", "first", "fork", "--start")
	expect(t, m.Refused("wrong_state", "start", "first"), "cannot run beside")
	m.Run("stop", "--force", "fork")
	if m.Run("start", "first"); !m.Info("first").Restored {
		t.Error("the memory was lost")
	}
	m.Run("start", "fork") // boots beside it, from its disk
}

// provisioning follows prep on macOS 27 as far as the wait for SSH, which a guest
// with no system never answers.
func provisioning(t *testing.T, m mac) {
	m.Change(func(s *framework.Settings) { s.Release = "27.0" })
	m.Run(create("fresh", writeImage(t, framework.Image{Release: "27.0"}))...)
	m.Run("clone", "fresh", "booted", "--start")
	m.Run("stop", "--force", "booted")
	m.Set("locked")
	expect(t, m.Refused("unsupported", "prep", "booted"), "FileVault") // its first boot is spent, so its disk is edited
	m.Unset("calls")

	prep := m.Command("prep", "fresh")
	must(t, prep.Start())
	rig.Eventually(t, "the guest runs", func() bool { return m.Info("fresh").State == "running" })
	must(t, prep.Process.Signal(syscall.SIGINT))
	_ = prep.Wait()
	paths, _ := filepath.Glob(m.Info("fresh").Dir + "/*.password")
	password, err := os.ReadFile(strings.Join(paths, ""))
	must(t, err)
	expect(t, strings.Join(m.Notes("account"), "\n"), "admin:"+strings.TrimSpace(string(password))+" with Remote Login")
	if state := m.Info("fresh").State; state != "stopped" || m.Read("calls") != "" {
		t.Errorf("an interrupted prep left the VM %s, and ran %q on the host", state, m.Read("calls"))
	}
}

// bootableImage returns an IPSW of a Linux that has stand-ins for macOS's programs.
func bootableImage(t *testing.T, m mac) string {
	m.Run("create", "donor", "--start")
	return writeImage(t, stopAsMacOS(t, m, "donor"))
}

// stopAsMacOS gives a running Linux the stand-ins for macOS's programs, and stops it.
func stopAsMacOS(t *testing.T, m mac, donor string) framework.Image {
	tools := succeed(t, "tar", "-cC", standIn("guesttools"), ".")
	m.Pipe(strings.NewReader(tools), "exec", "-i", donor, "--", "mkdir -p /usr/local/sbin && tar -xC /usr/local/sbin")
	m.Run("stop", donor)
	dir := m.Info(donor).Dir
	text, err := os.ReadFile(filepath.Join(dir, "vm.json"))
	must(t, err)
	var record struct {
		Files struct{ Kernel, Initrd, Modules, Disk string }
	}
	must(t, json.Unmarshal(text, &record))
	dir, files := dir+"/", record.Files
	return framework.Image{
		Release: "26.3",
		Kernel:  dir + files.Kernel,
		Initrd:  dir + files.Initrd,
		Modules: dir + files.Modules,
		Root:    dir + files.Disk,
	}
}

func macOSPath(t *testing.T, m mac) {
	m.MakeVolume()
	m.Set("nosudo")
	m.Run(create("base", bootableImage(t, m))...)
	m.Refused("wrong_state", "autologin", "base")
	before, _ := filepath.Glob(m.Info("base").Dir + "/*.raw")
	expect(t, m.MCP(t.TempDir()).Try("vm_prep", `{"name":"base","ssh":true}`).Text(),
		"denied", "`mirage prep base --ssh` in a terminal")
	after, _ := filepath.Glob(m.Info("base").Dir + "/*.raw")
	if len(after) != 1 || after[0] != before[0] || strings.Contains(m.Read("calls"), "sudo -p") {
		t.Errorf("a refused prep turned the disk %v into %v, or prompted", before, after)
	}

	said := m.Try("prep", "base", "--ssh")
	path := regexp.MustCompile(`/\S+\.password`).FindString(said.Stderr)
	password, err := os.ReadFile(path)
	if err != nil || said.Code != 0 || strings.Contains(said.Stderr, "--vnc") {
		t.Fatalf("prep: %+v, %v", said, err)
	}
	expect(t, m.Read("owned-by-root"), "org.mirage.guest.plist")
	database := filepath.Join(m.Volume(), framework.PrivacyDatabase)
	expect(t, succeed(t, "sqlite3", database, "SELECT service FROM access"), "ScreenCapture")

	startWithAnOlderAgent(t, m)
	m.Refused("wrong_state", "prep", "base")
	m.Run("autologin", "base")
	expect(t, m.Sh("base", "cat /Users/admin/password /calls "+
		"/Users/admin/Library/Preferences/com.apple.screensaver.plist"),
		strings.TrimSpace(string(password)), "launchctl enable system/com.openssh.sshd", "-screenLock off", "idleTime")
	screenThroughTheAgent(t, m)

	// A boot, which is also how a template is made, lasts until the desktop is there.
	cold := m.run("base", "--", "hostname; cat /dev/shm/desktop || true")
	expect(t, cold.String(), "cold vz run-", "cannot run beside", "logged in")
	m.Run("suspend", "base")
	expect(t, m.run("base", "--", "hostname").String(), "warm vz run-")
	macOSLeavesTheHost(t, m)
}

// startWithAnOlderAgent makes base a guest that an older Mirage has prepared, and starts it.
func startWithAnOlderAgent(t *testing.T, m mac) {
	const agent = "usr/local/libexec/mirage-guest"
	current, record := m.Read("volume/"+agent), filepath.Join(m.Info("base").Dir, "vm.json")
	must(t, os.WriteFile(filepath.Join(m.Volume(), agent), []byte("older"), 0o755))
	text, err := os.ReadFile(record)
	must(t, err)
	agentBuild := regexp.MustCompile(`"agent_build": "\w+"`)
	must(t, os.WriteFile(record, agentBuild.ReplaceAll(text, []byte(`"agent_build": ""`)), 0o600))

	m.Run("start", "base")
	rig.Equal(t, "the disk has the current agent", m.Read("volume/"+agent) == current, true)
	m.Unset("calls")
	m.Run("restart", "base", "--force")
	rig.Equal(t, "what the next boot runs on the host", m.Read("calls"), "")
}

// macOSLeavesTheHost exports and pushes base. Every attached disk shows the same folder as
// its data volume, so this cannot show that the source is unchanged.
func macOSLeavesTheHost(t *testing.T, m mac) {
	m.Pipe(strings.NewReader("value"), "secret", "set", "TOKEN", "--host", "api.test")
	m.Run("set", "base", "--secret", "TOKEN")
	authority := m.Sh("base", "cat /usr/local/share/ca-certificates/mirage.crt") + "\n"
	private := map[string]string{
		"ssl/cert.pem":         "system\n" + authority,
		"ssh/ssh_host_rsa_key": "key",
		"kcpassword":           "password",
	}
	for name, content := range private {
		path := filepath.Join(m.Volume(), "private/etc", name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(t, os.WriteFile(path, []byte(content), 0o600))
	}
	file := filepath.Join(t.TempDir(), "base.mirage")
	expect(t, m.Refused("unsupported", "export", "base", file), "APFS", "--with-free-space")
	exported := m.Try("export", "base", file, "--with-free-space")
	expect(t, exported.Stdout+exported.Stderr,
		"Removed authority: /private/etc/ssl/cert.pem", "SSH host keys and login password")
	rig.Equal(t, "what an export leaves",
		m.Read("volume/private/etc/ssl/cert.pem")+m.Read("volume/private/etc/kcpassword"), "system\npassword")
	line := strings.Split(authority, "\n")[5]
	// Only a machine for arm64 can be imported as a macOS, so this reads the chunks.
	chunks := succeed(t, "sh", "-c", `cd "$1" && tar -xf "$2" && zstd -dcf blobs/sha256/*`, "sh", t.TempDir(), file)
	if !diskHolds(t, m, "base", line) || strings.Contains(chunks, line) || !strings.Contains(chunks, "BusyBox") {
		t.Error("the export is not the source's disk less the authority")
	}

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	push := []string{"image", "push", "mac", server.Listener.Addr().String() + "/mac:1"}
	m.Run("image", "commit", "base", "mac")
	m.Refused("unsupported", push...)
	push = append(push, "--with-free-space")
	expect(t, m.Run(push...),
		"login_password: /private/etc/kcpassword", "ssh_host_key: /private/etc/ssh/ssh_host_rsa_key")
	rig.Equal(t, "the password after a push", m.Read("volume/private/etc/kcpassword"), "")
	m.Set("locked")
	expect(t, m.Try(push...).Stderr, "encrypted with FileVault")

	m.Env = append(m.Env, "PATH="+os.Getenv("PATH")) // without a Mac's programs
	expect(t, m.Refused("unsupported", push...), "only a Mac")
}

// screenThroughTheAgent puts a script in the place of the agent's desktop roles.
func screenThroughTheAgent(t *testing.T, m mac) {
	var picture strings.Builder
	must(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 640, 480))))
	m.Pipe(strings.NewReader(picture.String()), "exec", "-i", "base", "--", "cat >/screen.png")
	const roles = "#!/bin/sh\n[ $1 = --capture ] && exec cat /screen.png\n" +
		"while printf .; do dd bs=24 count=1 2>/dev/null | " +
		"od -An -td4 -w24 | grep . >>/events || exit 0; done\n"
	m.Pipe(strings.NewReader(roles), "exec", "-i", "base", "--", "cat >/usr/local/libexec/mirage-guest")

	path := filepath.Join(t.TempDir(), "screen.png")
	m.Run("screenshot", "base", "-o", path)
	expectPicture(t, path, 640)
	m.Run("input", "base", "click", "30", "40")
	expect(t, m.Sh("base", "xargs </events"), "1 0 0 30 40 1 2 0 0 30 40 1")
}
