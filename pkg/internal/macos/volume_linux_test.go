package macos_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/apple/standin/framework"
	"github.com/mirage/mirage/tests/rig"
)

// guestDisk is a disk on the stand-in, whose data volume is a folder.
type guestDisk struct {
	path string
	mac  framework.Mac
}

func newGuestDisk(t *testing.T, content string) guestDisk {
	disk := guestDisk{path: filepath.Join(t.TempDir(), "disk.raw"), mac: framework.Mac(t.TempDir())}
	rig.Must(t, os.WriteFile(disk.path, nil, 0o600))
	rig.Must(t, os.CopyFS(disk.mac.Volume(), os.DirFS(content)))
	t.Setenv(framework.Env, string(disk.mac))
	t.Setenv("PATH", filepath.Join(rig.Checkout(), "tests/apple/standin/hosttools")+":"+os.Getenv("PATH"))
	return disk
}

func (d guestDisk) mount(*testing.T) string { return d.mac.Volume() }

func (d guestDisk) isRoots(_ *testing.T, _, name string) bool {
	return slices.Contains(strings.Split(d.mac.Read("owned-by-root"), "\n"), "/"+name)
}

// askTheSystem has Python read the daemon's property list, for want of plutil.
func askTheSystem(t *testing.T, dir string) {
	const read = "import plistlib, sys; plistlib.load(open(sys.argv[1], 'rb'))"
	runProgram(t, "python3", "-c", read, filepath.Join(dir, daemonOnVolume))
}
