package core_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestCallsDuringARevert(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "d", "--memory", "256M", "--start")
	h.Run("snapshot", "d")
	turn := filepath.Join(h.Info("d").Dir, "turn.lock")

	// revert returns once the revert has its turn. finish waits for it, and returns what it printed.
	revert := func(name string) (process *os.Process, finish func() (string, error)) {
		rig.Must(t, os.Truncate(turn, 0))
		var stderr bytes.Buffer
		cmd := h.Command("revert", name)
		cmd.Stderr = &stderr
		rig.Must(t, cmd.Start())
		rig.Eventually(t, "the revert has begun", func() bool {
			note, _ := os.ReadFile(turn)
			return strings.Contains(string(note), "vm_revert")
		})
		return cmd.Process, func() (string, error) {
			err := cmd.Wait()
			return stderr.String(), err
		}
	}

	_, finish := revert("d")
	h.Run("set", "d", "--name", "d2")
	_, err := finish()
	rig.Must(t, err)
	rig.Equal(t, "host name", h.Sh("d2", "hostname"), "d2")

	frozen, finish := revert("d2")
	thaw := rig.Freeze(t, frozen.Pid)
	rig.Contains(t, h.Refused("timeout", "clone", "d2", "copy"), "busy with vm_revert")
	h.Run("stop", "--force", "d2")
	thaw()
	said, _ := finish()
	rig.Contains(t, said, "cut short by vm_stop with force")
	rig.Equal(t, "state", h.Info("d2").State, "stopped")
	rig.Equal(t, "VMs", len(h.VMs()), 1)
}
