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

// A wrong build tag would have vet skip the Mac's code, and pass.
func TestCheckDarwinFindsSeededMistakes(t *testing.T) {
	mistakes := []struct{ file, right, wrong, complaint string }{
		{"hypervisor/vz/devices.go", "drive.ReadOnly, caching, flush)", "drive.ReadOnly, flush, caching)", "DiskImageCachingMode"},
		{"guest/agent/listen_darwin.go", "unix.Accept(int(listener))", "unix.Accept4(int(listener), 0)", "Accept4"},
	}
	check := []string{"scripts/check-darwin.sh", "./pkg/internal/hypervisor/vz", "./pkg/internal/guest/agent"}
	succeed(t, check...)

	dir, overlay := t.TempDir(), struct{ Replace map[string]string }{map[string]string{}}
	for _, mistake := range mistakes {
		path, seeded := filepath.Join(rig.Checkout(), "pkg/internal", mistake.file), filepath.Join(dir, filepath.Base(mistake.file))
		source, err := os.ReadFile(path)
		must(t, err)
		must(t, os.WriteFile(seeded, []byte(strings.Replace(string(source), mistake.right, mistake.wrong, 1)), 0o600))
		overlay.Replace[path] = seeded
	}
	text, err := json.Marshal(overlay)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "overlay.json"), text, 0o600))
	output, err := inCheckout(t, append([]string{check[0], "-overlay", filepath.Join(dir, "overlay.json")}, check[1:]...)...)
	for _, mistake := range mistakes {
		if err == nil || !strings.Contains(output, mistake.complaint) {
			t.Errorf("%s went unnoticed in %s: %v\n%s", mistake.wrong, mistake.file, err, output)
		}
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
		if must(t, err); !regexp.MustCompile(fields).Match(source) {
			t.Errorf("%s no longer has %s", file, fields)
		}
	}
}

func TestTheBuildSignsOnAMac(t *testing.T) {
	const sign = "codesign --force --sign - --entitlements entitlements.plist bin/mirage-supervisor"
	if steps := succeed(t, "make", "--dry-run", "build", "GOOS=darwin", "GOARCH=arm64"); !strings.Contains(steps, sign) {
		t.Errorf("the build is\n%s", steps)
	}
	succeed(t, "python3", "-c", "import plistlib; assert plistlib.load(open('entitlements.plist', 'rb')) == {'com.apple.security.virtualization': True}")
}

// The driver's own tests include the conformance suite. Their output also tries
// the table of `make test-mac`.
func TestTheDriverOnTheStandIn(t *testing.T) {
	log := filepath.Join(t.TempDir(), "log")
	output := succeed(t, standIn("go.sh"), "test", "-v", "-count=1", "./pkg/internal/hypervisor/vz")
	must(t, os.WriteFile(log, []byte(output), 0o600))
	if table := succeed(t, "awk", "-f", "scripts/test-table.awk", log); !strings.Contains(table, "| Conformance/saved memory | ok |") {
		t.Errorf("the table is\n%s", table)
	}
}
