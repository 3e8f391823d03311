package snapshots_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestCheckpointsUndoAPersonsStepsAndAnAgents(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "dev", "--start", "--checkpoints", "2")
	write(h, "dev", "one")

	wrecked := h.Try("exec", "dev", "--", "echo two | tee /disk /run/memory")
	rig.Equal(t, "stdout", wrecked.Stdout, "two\n")
	rig.Equal(t, "stderr", wrecked.Stderr, "mirage: `mirage revert dev checkpoint-2` goes back to before this.\n")
	rig.Contains(t, h.Run("snapshots", "ls", "dev"), "BEFORE", "vm_exec echo two | tee /disk /run/memory")
	h.Run("revert", "dev", "checkpoint-2")
	rig.Equal(t, "after the person's revert", read(h, "dev"), "one one")

	agent := h.MCP(t.TempDir())
	deleted := rig.Call[api.FileDeleteResult](agent, "file_delete", `{"name":"dev","path":"/disk"}`)
	rig.Equal(t, "the agent's checkpoint", deleted.Checkpoint, "checkpoint-4")
	failed := agent.Try("file_delete", `{"name":"dev","path":"/disk"}`)
	rig.Contains(t, failed.Text(), "not_found", "vm_revert (name: dev, snapshot: checkpoint-5)")
	rig.Call[api.RevertResult](agent, "vm_revert", `{"name":"dev","snapshot":%q}`, deleted.Checkpoint)

	var kept []string
	for _, snapshot := range rig.Call[api.InfoResult](agent, "vm_info", `{"name":"dev"}`).Snapshots {
		kept = append(kept, snapshot.Snapshot+": "+snapshot.Label)
	}
	const lastTwo = "checkpoint-4: file_delete /disk, checkpoint-5: file_delete /disk"
	rig.Equal(t, "what is kept", strings.Join(kept, ", "), lastTwo)

	h.Run("set", "dev", "--checkpoints", "0")
	rig.Equal(t, "after the agent's revert", read(h, "dev"), "one one")
	rig.Equal(t, "snapshots left", len(rig.JSON[api.SnapshotListResult](h, "snapshots", "ls", "dev").Snapshots), 0)
}
