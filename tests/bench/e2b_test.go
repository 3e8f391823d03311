//go:build bench

package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

func TestE2B(t *testing.T) {
	root := rig.DeveloperRoot(t)
	isolated(t, func() {
		h := rig.New(t)
		h.Run("image", "import", root, "debian-dev")
		firstCommand := startSDK(t, h)
		// The SDK runs every command in a login shell, so the baseline for an image with bash does too.
		for _, c := range []struct {
			label, template string
			run             []string
		}{
			{"the default image", "base", []string{"default", "--", "true"}},
			{"Debian", "debian-dev", []string{"debian-dev", "--", "/bin/bash", "-l", "-c", "true"}},
		} {
			warmRun := func() { h.Run(append([]string{"run", "--net", "none"}, c.run...)...) }
			warmRun()
			firstCommand(c.template)
			var runs, sandboxes samples
			for range 20 {
				runs = append(runs, timed(warmRun))
				time.Sleep(200 * time.Millisecond) // Its QEMU is still exiting.
				sandboxes = append(sandboxes, firstCommand(c.template))
			}
			within(t, "Sandbox.create() and a first command, "+c.label, sandboxes, "a warm run", runs, 1.5, "1.5 warm runs")
		}
	})
}

// startSDK returns a function that has the SDK make a sandbox and run a command, and says how long that took.
func startSDK(t *testing.T, h *rig.Home) func(template string) time.Duration {
	script := exec.CommandContext(t.Context(), "node", filepath.Join(rig.Checkout(), "tests/e2b/bench.js"))
	script.Env = h.ServeE2B()
	script.Stderr = os.Stderr
	templates, err := script.StdinPipe()
	rig.Must(t, err)
	times, err := script.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, script.Start())
	t.Cleanup(func() { _ = script.Wait() })
	return func(template string) time.Duration {
		_, err := fmt.Fprintln(templates, template)
		rig.Must(t, err)
		var milliseconds float64
		_, err = fmt.Fscanln(times, &milliseconds)
		rig.Must(t, err)
		return time.Duration(milliseconds * float64(time.Millisecond))
	}
}
