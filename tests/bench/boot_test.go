//go:build bench

package bench

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// inFolder runs a shell script in dir.
func inFolder(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "PATH=$PATH:/sbin; "+script)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

// TestFirstUse makes the kernel and the default image from nothing. The baseline
// has less to do: it uses the host's package lists, and makes no file system.
func TestFirstUse(t *testing.T) {
	debian := sample(1, func() {
		inFolder(t, t.TempDir(), `
			apt-get download $(apt-cache depends linux-image-$(dpkg --print-architecture) |
				awk '/Depends/ { print $2 }')
			dpkg-deb -x *.deb root
			cd root; [ -e lib ] || ln -s usr/lib lib
			depmod -b . $(ls lib/modules)
			sync -f .`)
	})
	h := rig.New(t)
	h.Env = append(h.Env, "MIRAGE_CACHE="+t.TempDir())
	first := sample(1, func() { h.Run("create", "first") })
	report(t, row{
		Measure: "First `mirage create`, empty cache", Figure: milliseconds(first.median()),
		Baseline: "apt-get download, dpkg-deb -x and depmod of the kernel = " + milliseconds(debian.median()),
	})
}

// TestCloudDisk converts a compressed qcow2, as publishers ship them.
func TestCloudDisk(t *testing.T) {
	h, dir := rig.New(t), t.TempDir()
	if err := os.Symlink(rig.DebianRoot(t), filepath.Join(dir, "root.tar")); err != nil {
		t.Fatal(err)
	}
	inFolder(t, dir, `
		truncate -s 3G raw; printf 'label: gpt\n,,U\n' | sfdisk -q --no-tell-kernel raw
		for seek in 1 1024 2048; do dd if=root.tar of=raw bs=1M seek=$seek conv=notrunc; done
		qemu-img convert -c -O qcow2 raw disk.qcow2; rm raw`)
	var qemu, mirage samples
	for range 3 {
		qemu = append(qemu, timed(func() { inFolder(t, dir, "qemu-img convert -O raw disk.qcow2 raw; sync raw") }))
		mirage = append(mirage, timed(func() { h.Run("create", "cloud", "--disk", filepath.Join(dir, "disk.qcow2")) }))
		inFolder(t, dir, "rm raw")
		h.Run("rm", "--purge", "cloud")
	}
	report(t, row{
		Measure:  "`mirage create --disk`, compressed qcow2",
		Figure:   mirage.String(),
		Baseline: "qemu-img convert = " + milliseconds(qemu.median()),
	})
}
