package rig

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// DebianDisk returns a raw disk with GRUB, Debian's kernel, systemd and cloud-init,
// and nothing of Mirage.
func DebianDisk(t *testing.T) string {
	t.Helper()
	root := DebianRoot(t, "systemd-sysv", "udev", "linux-image-cloud-amd64",
		"cloud-init", "cloud-guest-utils", "e2fsprogs", "ifupdown")
	return ScriptedImage(t, "disk.sh", root)
}

// ScriptedImage returns the file that a script of tests/boot/testdata makes from its inputs.
func ScriptedImage(t *testing.T, name string, inputs ...string) string {
	t.Helper()
	script, err := os.ReadFile(filepath.Join(Checkout(), "tests/boot/testdata", name))
	Must(t, err)
	sum := sha256.Sum256(fmt.Append(nil, string(script), inputs))
	return CachedFixture(t, fmt.Sprintf("boot-%x.img", sum[:6]), func(ctx context.Context, path string) error {
		args := append([]string{"sh", "-c", string(script), name}, inputs...)
		cmd := exec.CommandContext(ctx, "fakeroot", append(args, path)...)
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", name, err, out)
		}
		return nil
	})
}
