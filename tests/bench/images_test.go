//go:build bench

package bench

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// gigabyteImage returns an OCI layout whose gzip layers hold 1 GB of real files:
// one Debian root after another, each in a folder of its own.
func gigabyteImage(t *testing.T) string {
	root := rig.DebianRoot(t, "systemd-sysv")
	return rig.CachedFixture(t, "gigabyte-image", func(ctx context.Context, path string) error {
		const script = `set -e
			umoci init --layout "$2" && umoci new --image "$2:v1"
			mkdir root && tar -C root -xf "$1" --exclude=./dev
			size=$(du -sb root | cut -f1)
			for copy in $(seq $((1000000000 / size + 1))); do
				tar -cf layer.tar --transform "flags=rh;s,^root,copy$copy," root
				umoci raw add-layer --image "$2:v1" layer.tar
			done`
		cmd := exec.CommandContext(ctx, "sh", "-c", script, "sh", root, path)
		cmd.Dir = t.TempDir()
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
}

func TestImageImport(t *testing.T) {
	h, layout := rig.New(t), gigabyteImage(t)
	run := func(cmd *exec.Cmd) {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
	}
	var (
		ours, theirs samples
		peakKiB      int64
	)
	for range 3 {
		mirage := h.Command("image", "import", layout, "large", "--replace")
		ours = append(ours, timed(func() { run(mirage) }))
		peakKiB = max(peakKiB, mirage.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)

		dir := filepath.Join(t.TempDir(), "bundle")
		const baseline = `umoci unpack --rootless="$([ "$(id -u)" = 0 ] && echo false || echo true)" \
			--image "$1:v1" "$2" &&
			/sbin/mke2fs -q -t ext4 -d "$2/rootfs" "$2/disk.raw" 2G`
		theirs = append(theirs, timed(func() {
			run(exec.CommandContext(t.Context(), "sh", "-c", baseline, "sh", layout, dir))
		}))
		run(exec.CommandContext(t.Context(), "rm", "-rf", dir))
	}
	within(t, "`mirage image import` of 1 GB in gzip layers", ours,
		"`umoci unpack` and `mke2fs -d`", theirs, 1.5, "1.5 times that")
	report(t, row{
		Measure: "Its peak memory",
		Figure:  fmt.Sprintf("%d MiB", peakKiB>>10),
		Target:  "< 300 MiB",
		Met:     peakKiB < 300<<10,
	})
}
