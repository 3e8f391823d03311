//go:build bench

package bench

import (
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// TestCheckpoints measures what a checkpoint adds to a call, beside a twin of the VM that takes none.
func TestCheckpoints(t *testing.T) {
	h := rig.New(t)
	s := snapshotBench{t: t, h: h, bare: newBareGuest(t, h)}
	s.bootLarge(buildScribble(t))
	h.Run("snapshot", large, "source")
	for _, name := range []string{"large-twin", "large-fork"} {
		h.Run("clone", large+"@source", name, "--start")
	}
	for _, name := range []string{"small-twin", "small"} {
		h.Run("create", name, "--start")
	}
	server := h.MCP(t.TempDir())
	s.checkpoints(server, "the default guest", "small", "small-twin")
	s.checkpoints(server, "a fork of a large guest", "large-fork", "large-twin")
	s.checkpoints(server, "a large guest that has booted", large, "large-twin")
}

func (s snapshotBench) checkpoints(server *rig.Server, guest, name, twin string) {
	// So few are kept that most calls also delete one.
	s.h.Run("set", name, "--checkpoints", "3")
	call := func(name string, wantCheckpoint bool) time.Duration {
		type undoable struct{ Checkpoint string }
		var result undoable
		took := timed(func() {
			result = rig.Call[undoable](server, "vm_exec", `{"name":%q,"command":"echo step >>/steps"}`, name)
		})
		rig.Equal(s.t, name+" took a checkpoint", result.Checkpoint != "", wantCheckpoint)
		return took
	}
	// The first calls translate the guest's code, and may save all of its memory.
	call(name, true)
	call(twin, false)
	var b, added samples
	for range 3 {
		b = append(b, s.bare.cold())
		for range 7 {
			added = append(added, call(name, true)-call(twin, false))
		}
	}
	within(s.t, "What `--checkpoints` adds to `vm_exec` in "+guest, added, "B", b, 0.1, "B/10")
}
