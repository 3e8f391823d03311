//go:build linux

package apple

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inCheckout runs a command at the root of the repository.
func inCheckout(t testing.TB, argv ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Dir = rig.Checkout()
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func succeed(t testing.TB, argv ...string) string {
	t.Helper()
	output, err := inCheckout(t, argv...)
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, output)
	}
	return output
}

// mistake is a change to a file of the repository that check-darwin must complain of.
type mistake struct{ file, right, wrong, complaint string }

// overlayOf returns a file for go's -overlay flag that makes the mistakes.
func overlayOf(t *testing.T, mistakes []mistake) string {
	dir := t.TempDir()
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for _, mistake := range mistakes {
		path := filepath.Join(rig.Checkout(), mistake.file)
		source, err := os.ReadFile(path)
		must(t, err)
		rig.Contains(t, string(source), mistake.right)
		seeded := strings.Replace(string(source), mistake.right, mistake.wrong, 1)
		overlay.Replace[path] = filepath.Join(dir, filepath.Base(path))
		must(t, os.WriteFile(overlay.Replace[path], []byte(seeded), 0o600))
	}
	text, err := json.Marshal(overlay)
	must(t, err)
	path := filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(path, text, 0o600))
	return path
}

// With a wrong build tag the check would skip the Mac's code and pass, so give it mistakes to find.
func TestCheckDarwinFindsSeededMistakes(t *testing.T) {
	const (
		devices = "pkg/internal/supervisor/hypervisor/vz/devices.go"
		agent   = "pkg/internal/guest/agent/machine_darwin.go"
		// The compiler and vet accept this. Only the linker looks for the function.
		unlinkable = "\nimport _ \"unsafe\"\n\n//go:linkname missing nowhere.Missing\nfunc missing()\n\n" +
			"func init() { missing() }\n\nfunc main() {"
	)
	for _, c := range []struct {
		name, arch, vet string
		mistakes        []mistake
	}{
		{"wrong calls", "arm64", "./pkg/internal/supervisor/hypervisor/vz ./pkg/internal/guest/agent", []mistake{
			{devices, "ReadOnly, caching, flush)", "ReadOnly, flush, caching)", "DiskImageCachingMode"},
			{agent, "unix.Sync()", "unix.Syncfs(0)", "Syncfs"},
		}},
		{"a call that Intel lacks", "amd64", "./pkg/internal/supervisor/hypervisor/vz", []mistake{
			{devices, "newRosettaShare()", "vz.NewLinuxRosettaDirectoryShare()", "undefined: vz.NewLinuxRosetta"},
		}},
		{"a missing symbol", "arm64", "./pkg/internal/guest/agent", []mistake{
			{"cmd/mirage-guest/main.go", "\nfunc main() {", unlinkable, "nowhere.Missing not defined"},
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -overlay="+overlayOf(t, c.mistakes))
			output, err := inCheckout(t, "env", "ARCHS="+c.arch, "VET="+c.vet, "LINK=./cmd/mirage-guest",
				"scripts/check-darwin.sh")
			for _, mistake := range c.mistakes {
				if err == nil || !strings.Contains(output, mistake.complaint) {
					t.Errorf("%q went unnoticed in %s: %v\n%s", mistake.wrong, mistake.file, err, output)
				}
			}
		})
	}
}

// check-darwin selects the driver by the tag vzstub, and a Mac by its having cgo.
func TestAMacBuildsTheFilesThatAreChecked(t *testing.T) {
	for _, arch := range []string{"arm64", "amd64"} {
		files := func(cgo, tags string) string {
			return succeed(t, "env", "GOOS=darwin", "GOARCH="+arch, "CGO_ENABLED="+cgo,
				"go", "list", "-find", "-tags="+tags, "-f", "{{.GoFiles}}",
				"./pkg/internal/supervisor/hypervisor/vz/...")
		}
		rig.Equal(t, "the files for "+arch, files("1", ""), files("0", "vzstub"))
	}
}

// Package native reads these by reflection, which no compiler checks.
func TestThePrivateFieldsOfVZ(t *testing.T) {
	succeed(t, "go", "mod", "download", "github.com/Code-Hex/vz/v3")
	dir := strings.TrimSpace(succeed(t, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/Code-Hex/vz/v3"))
	for file, fields := range map[string]string{
		"virtualization.go":     `type VirtualMachine struct \{[^}]*\n\t\*pointer\n\tdispatchQueue unsafe.Pointer\n`,
		"cgoutil.go":            `type pointer = objc.Pointer\n`,
		"internal/objc/objc.go": `type Pointer struct \{\n\t_ptr unsafe.Pointer\n`,
	} {
		source, err := os.ReadFile(filepath.Join(dir, file))
		must(t, err)
		if !regexp.MustCompile(fields).Match(source) {
			t.Errorf("%s no longer has %s", file, fields)
		}
	}
}

func TestTheBuildSignsOnAMac(t *testing.T) {
	const sign = "codesign --force --sign - --entitlements entitlements.plist bin/mirage-supervisor"
	steps := succeed(t, "make", "--dry-run", "build", "GOOS=darwin", "GOARCH=arm64")
	if !strings.Contains(steps, sign) {
		t.Errorf("the build is\n%s", steps)
	}
	const check = "import plistlib; assert plistlib.load(open('entitlements.plist', 'rb')) == " +
		"{'com.apple.security.virtualization': True}"
	succeed(t, "python3", "-c", check)
}

func TestEachMacGetsTheAgentsOfItsGuests(t *testing.T) {
	// The agent of the host's own kind is plain mirage-guest.
	for arch, want := range map[string]string{"arm64": "linux-arm64", "amd64": "linux-amd64"} {
		steps := succeed(t, "make", "--dry-run", "build", "GOOS=darwin", "GOARCH="+arch)
		agents := regexp.MustCompile(`bin/mirage-guest-\S+`).FindAllString(steps, -1)
		rig.Equal(t, "the agents on "+arch, strings.Join(agents, " "), "bin/mirage-guest-"+want)
	}
}

func TestTheTableFailsForASuiteThatWasKilled(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	must(t, os.WriteFile(log, []byte("--- PASS: TestOne (1.00s)\nFAIL: tests/core ended with status 137\n"), 0o600))
	table, err := inCheckout(t, "awk", "-f", "scripts/test-table.awk", log)
	rig.Equal(t, "the table fails", err != nil, true)
	rig.Contains(t, table, "| One | ok | 1.00s |", "| tests/core ended with status 137 | **failed** |")
}

// The driver's own tests include the conformance suite. Their output also tries
// the table of `make test-mac`.
func TestTheDriverOnTheStandIn(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	output := succeed(t, standIn("go.sh"), "test", "-v", "-count=1", "./pkg/internal/supervisor/hypervisor/vz")
	must(t, os.WriteFile(log, []byte(output), 0o600))
	table := succeed(t, "awk", "-f", "scripts/test-table.awk", log)
	if !strings.Contains(table, "| Conformance/saved memory | ok |") {
		t.Errorf("the table is\n%s", table)
	}
}
