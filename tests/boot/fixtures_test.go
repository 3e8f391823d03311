package boot_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// debianDisk is a raw disk with GRUB, Debian's kernel, systemd and cloud-init,
// and nothing of Mirage.
func debianDisk(t *testing.T) string {
	t.Helper()
	root := rig.DebianRoot(t, "systemd-sysv", "udev", "linux-image-cloud-amd64", "cloud-init", "cloud-guest-utils", "e2fsprogs", "ifupdown")
	return scripted(t, "disk.sh", root)
}

func greetingISO(t *testing.T) string {
	t.Helper()
	return scripted(t, "iso.sh")
}

// scripted returns the file that a script of testdata makes from its inputs.
func scripted(t *testing.T, name string, inputs ...string) string {
	t.Helper()
	script, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	sum := sha256.Sum256(fmt.Append(nil, string(script), inputs))
	return rig.CachedFixture(t, fmt.Sprintf("boot-%x.img", sum[:6]), func(ctx context.Context, path string) error {
		args := append([]string{"sh", "-c", string(script), name}, inputs...)
		cmd := exec.CommandContext(ctx, "fakeroot", append(args, path)...)
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", name, err, out)
		}
		return nil
	})
}

// sh runs a script with the arguments $1 and on, and returns its output.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", "PATH=$PATH:/sbin; " + script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// derive returns a file of this test's own, which the script writes to $out.
func derive(t *testing.T, script string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "a file, made")
	sh(t, "out=$1; shift; "+script, append([]string{path}, args...)...)
	return path
}

func write(t *testing.T, content string) string {
	t.Helper()
	return derive(t, `printf %s "$1" > "$out"`, content)
}
