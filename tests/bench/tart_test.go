//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/tartimage"
)

// largeTartImage publishes a disk of 8 GiB, in which every other chunk has the real files of
// a Debian, each time at another offset so that no two chunks are equal.
func largeTartImage(t *testing.T, registry rig.Registry) (reference string) {
	files, err := os.ReadFile(rig.ServerRoot(t))
	rig.Must(t, err)
	disk, err := os.Create(filepath.Join(t.TempDir(), "disk.img"))
	rig.Must(t, err)
	defer disk.Close()
	for chunk := int64(0); chunk < 16; chunk += 2 {
		_, err := disk.WriteAt(files, chunk*(tartimage.ChunkSize+4096))
		rig.Must(t, err)
	}
	rig.Must(t, disk.Truncate(16*tartimage.ChunkSize))
	vm := tartimage.VM{Config: tartimage.LinuxConfig(runtime.GOARCH), Disk: disk.Name(), NVRAM: []byte("variables")}
	return registry.Publish(t, "large:1", tartimage.Image(t, vm.Layers(t, tartimage.ChunkSize)))
}

// peakMemoryKiB returns the highest peak among the home's processes while cmd runs. A pull
// is a job, which another process than cmd carries out.
func peakMemoryKiB(t *testing.T, h *rig.Home, cmd *exec.Cmd) (peak int) {
	ended := make(chan error)
	go func() { ended <- cmd.Run() }()
	for {
		select {
		case err := <-ended:
			rig.Must(t, err)
			return peak
		case <-time.After(100 * time.Millisecond):
		}
		for _, process := range h.Processes() {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID)) // it may have ended
			_, rest, _ := strings.Cut(string(status), "VmHWM:")
			var kib int
			_, _ = fmt.Sscan(rest, &kib)
			peak = max(peak, kib)
		}
	}
}

func TestTartPull(t *testing.T) {
	h, registry := rig.New(t), rig.StartRegistry(t)
	registry.LogIn(t, h)
	reference := largeTartImage(t, registry)
	var (
		ours, theirs samples
		peakKiB      int
	)
	for range 3 {
		ours = append(ours, timed(func() {
			peakKiB = max(peakKiB, peakMemoryKiB(t, h, h.Command("image", "pull", reference)))
		}))
		h.Run("image", "rm", reference)

		dir := t.TempDir()
		skopeo := exec.CommandContext(t.Context(), "skopeo", "copy", "--src-tls-verify=false",
			"--src-creds", rig.RegistryUser+":"+rig.RegistryPassword, "docker://"+reference, "dir:"+dir)
		theirs = append(theirs, timed(func() { rig.Must(t, skopeo.Run()) }))
		rig.Must(t, os.RemoveAll(dir))
	}
	report(t, row{
		Measure:  "`mirage image pull` of a Tart disk of 8 GiB",
		Figure:   ours.String(),
		Baseline: "`skopeo copy`, which decodes nothing: " + theirs.String(),
	})
	report(t, row{
		Measure: "Its peak memory",
		Figure:  fmt.Sprintf("%d MiB", peakKiB>>10),
		Target:  "< 300 MiB",
		Met:     peakKiB < 300<<10,
	})
}
