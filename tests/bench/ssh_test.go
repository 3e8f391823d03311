//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestSSH(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "dev", "--net", "none", "--start")
	config := filepath.Join(t.TempDir(), "config")
	rig.Must(t, os.WriteFile(config, []byte(h.Run("ssh-config", "dev")), 0o600))
	openSSH := func(program string, args ...string) {
		cmd := exec.CommandContext(t.Context(), program, append([]string{"-F", config}, args...)...)
		cmd.Env = h.Environ()
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", program, err, output)
		}
	}
	report(t, row{
		Measure:  "`ssh dev.mirage true`",
		Figure:   sample(15, func() { openSSH("ssh", "dev.mirage", "true") }).String(),
		Baseline: "`mirage exec` = " + sample(15, func() { h.Sh("dev", "true") }).String(),
	})

	const sizeMB = 128
	local := filepath.Join(t.TempDir(), "data")
	rig.Must(t, os.WriteFile(local, bytes.Repeat([]byte("16 bytes of data"), sizeMB<<16), 0o600))
	speed := func(do func()) string { return fmt.Sprintf("%.0f MiB/s", sizeMB/timed(do).Seconds()) }
	report(t, row{
		Measure:  "`scp` of 128 MiB into a guest",
		Figure:   speed(func() { openSSH("scp", local, "dev.mirage:/by-scp") }),
		Baseline: "`mirage cp` = " + speed(func() { h.Run("cp", local, "dev:/by-cp") }),
	})
	report(t, row{
		Measure:  "`scp` of 128 MiB out of it",
		Figure:   speed(func() { openSSH("scp", "dev.mirage:/by-scp", local+".scp") }),
		Baseline: "`mirage cp` = " + speed(func() { h.Run("cp", "dev:/by-cp", local+".cp") }),
	})
}
