package screen

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os/exec"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

//go:embed testdata/installer.sh
var makeInstaller string

// TestInstaller has nothing of Mirage in the guest: only firmware, GRUB and
// Debian's installer, with no network.
func TestInstaller(t *testing.T) {
	name := fmt.Sprintf("installer-%.6x.iso", sha256.Sum256([]byte(makeInstaller)))
	iso := rig.CachedFixture(t, name, func(ctx context.Context, path string) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", makeInstaller, "installer.sh", path)
		cmd.Dir = t.TempDir()
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		return nil
	})
	h := rig.New(t)
	h.Run("create", "setup", "--iso", iso, "--arch", "amd64", "--cpus", "1", "--memory", "1G",
		"--display", "1024x768", "--start")

	awaitText(t, h, "setup", "GNU GRUB")
	h.Run("input", "setup", "keys", "enter")
	awaitText(t, h, "setup", "Select a language")
	h.Run("input", "setup", "keys", "enter")
	awaitText(t, h, "setup", "Select your location")
}
